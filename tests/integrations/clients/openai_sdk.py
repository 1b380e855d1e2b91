import base64
import json

from harness import FOLDER, KEY, TEXTS, URL, report, save_pcm

# isort: split
import openai
import soundfile

client = openai.OpenAI(base_url=f"{URL}/v1", api_key=KEY)
speech = client.audio.speech
request = {"model": "gpt-4o-mini-tts", "voice": "alloy", "extra_body": {"seed": 1}}

speech.create(input=TEXTS[0], instructions="Be calm.", **request).write_to_file(FOLDER / "0.mp3")
for index, format in enumerate(["opus", "aac", "flac", "wav"], 1):
    with speech.with_streaming_response.create(input=TEXTS[index], response_format=format, **request) as response:
        response.stream_to_file(FOLDER / f"{index}.{format}")
with speech.with_streaming_response.create(
    input=TEXTS[5], response_format="pcm", stream_format="sse", **request
) as response:
    *deltas, done = [json.loads(line.removeprefix("data: ")) for line in response.iter_lines() if line]
save_pcm(5, b"".join(base64.b64decode(delta["audio"]) for delta in deltas), 24000)

lengths = []
for format in ("flac", "wav", "mp3", "opus"):
    path = FOLDER / f"whole.{format}"
    whole = request | {"extra_body": {"seed": 1, "stream": False}}
    speech.create(input="Hello there.", response_format=format, **whole).write_to_file(path)
    lengths.append([soundfile.info(path).frames, len(soundfile.read(path)[0])])

try:
    speech.create(model="tts-1", voice="nobody", input="Hello.")
except openai.APIStatusError as error:
    report(last_event=done["type"], refusal=[error.status_code, error.code], lengths=lengths)
