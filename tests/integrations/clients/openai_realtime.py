import base64
from collections import defaultdict

from harness import KEY, TEXTS, URL, report, save_pcm

# isort: split
import openai
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

EVENT = TypeAdapter(RealtimeServerEvent)


def message(text):
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


with openai.OpenAI(base_url=f"{URL}/v1", api_key=KEY).realtime.connect(model="gpt-realtime-2.1-mini") as connection:
    connection.session.update(session={"type": "realtime", "instructions": "Read the text aloud, word for word."})
    connection.response.create(
        response={"conversation": "none", "input": [message(TEXTS[2])], "metadata": {"n": "cut"}}
    )
    connection.response.create(response={"conversation": "none", "input": [message(TEXTS[0])], "metadata": {"n": "0"}})
    connection.conversation.item.create(item=message(TEXTS[1]))
    connection.response.create()
    connection.input_audio_buffer.commit()
    names, audio, statuses, errors = {}, defaultdict(bytes), {}, []
    while len(statuses) < 3:
        # The SDK itself lets an incomplete event through. Its types do not.
        event = EVENT.validate_json(connection.recv_bytes())
        if event.type == "response.created":
            names[event.response.id] = (event.response.metadata or {"n": "1"})["n"]
        elif event.type == "response.output_audio.delta":
            if names[event.response_id] == "cut" and not audio["cut"]:
                connection.conversation.item.truncate(item_id=event.item_id, content_index=0, audio_end_ms=1)
            audio[names[event.response_id]] += base64.b64decode(event.delta)
        elif event.type == "response.done":
            statuses[names[event.response.id]] = event.response.status
        elif event.type == "error":
            errors.append(event.error.code)

for name in "01":
    save_pcm(name, audio[name], 24000)
report(statuses=statuses, errors=errors)
