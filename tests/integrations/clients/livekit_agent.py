import asyncio

from harness import KEY, TEXTS, URL, report, save_pcm, tokens

# isort: split
import aiohttp
from livekit.agents import APIConnectOptions, APIError
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT
from livekit.plugins import cartesia, openai

# No retries, which would hide a failure; a long wait, for loaded machines.
PATIENT = {"conn_options": APIConnectOptions(max_retry=0, timeout=120)}


async def listen(name, stream):
    """Saves the audio and returns its timed transcript."""
    async with stream:
        frames = [event.frame async for event in stream]
    save_pcm(name, b"".join(bytes(frame.data) for frame in frames), frames[0].sample_rate)
    return "".join(word for frame in frames for word in frame.userdata.get(USERDATA_TIMED_TRANSCRIPT, []))


def stream_tokens(tts, text):
    stream = tts.stream(**PATIENT)
    for token in tokens(text):
        stream.push_text(token)
    stream.end_input()
    return stream


async def main():
    # The first model asks for server-sent events, the second for a plain body.
    for index, model in enumerate(["gpt-4o-mini-tts", "tts-1"]):
        tts = openai.TTS(base_url=f"{URL}/v1", api_key=KEY, model=model)
        await listen(index, tts.synthesize(TEXTS[index], **PATIENT))
        await tts.aclose()

    async with aiohttp.ClientSession() as session:
        tts = cartesia.TTS(base_url=URL, api_key=KEY, http_session=session)
        await listen(2, tts.synthesize(TEXTS[2], **PATIENT))
        transcript = await listen(3, stream_tokens(tts, TEXTS[3]))
        await listen("emoji", stream_tokens(tts, "👍"))
        tts.update_options(voice="nobody")
        try:
            await listen("refused", stream_tokens(tts, "Hello."))
        except APIError as error:
            report(transcript=transcript, refusal=error.message)
        await tts.aclose()


asyncio.run(main())
