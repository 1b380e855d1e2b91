from harness import CARTESIA_VOICE, FOLDER, KEY, TEXTS, URL, WS_URL, report, save_pcm, tokens

# isort: split
import cartesia

client = cartesia.Cartesia(api_key=KEY, base_url=URL, websocket_base_url=WS_URL)
request = {"model_id": "sonic-3", "voice": {"mode": "id", "id": CARTESIA_VOICE}}
raw = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 16000}

words = []
with client.tts.websocket_connect() as connection:
    # A barge-in comes first, and must not end the contexts that follow it.
    interrupted = connection.context("interrupted", output_format=raw, **request)
    interrupted.push("This reply never ")
    interrupted.cancel()
    # Two contexts at once, their tokens sent before either is read.
    contexts = [connection.context(output_format=raw, add_timestamps=True, **request) for _ in range(2)]
    for context, text in zip(contexts, TEXTS):
        for token in tokens(text):
            context.push(token)
        context.no_more_inputs()
    for index, context in enumerate(contexts):
        events = [event for event in context.receive() if event.context_id != "interrupted"]
        assert events[-1].type == "done", events[-1]
        save_pcm(index, b"".join(event.audio for event in events if event.type == "chunk"), 16000)
        words += [word for event in events if event.type == "timestamps" for word in event.word_timestamps.words]

for index, output_format in [
    (2, {"container": "wav", "encoding": "pcm_f32le", "sample_rate": 44100}),
    (3, {"container": "mp3", "bit_rate": 128000, "sample_rate": 44100}),
]:
    response = client.tts.generate(transcript=TEXTS[index], output_format=output_format, **request)
    response.write_to_file(FOLDER / f"{index}.{output_format['container']}")

# As a browser would, with a token in place of the key.
token = client.access_token.create(grants={"tts": True}, expires_in=600).token
guest = cartesia.Cartesia(token=token, base_url=URL)
events = list(guest.tts.generate_sse(transcript=TEXTS[4], output_format=raw, add_timestamps=True, **request))
save_pcm(4, b"".join(event.audio for event in events if event.type == "chunk"), 16000)
words += [word for event in events if event.type == "timestamps" for word in event.word_timestamps.words]
report(words=words, voices=[voice.id for voice in guest.voices.list(limit=2)], name=guest.voices.get("slow").name)
