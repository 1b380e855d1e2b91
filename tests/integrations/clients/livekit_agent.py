import asyncio

from harness import KEY, TEXTS, URL, report, save_pcm, tokens

# isort: split
import aiohttp
from livekit.agents import APIConnectOptions, APIError
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT
from livekit.plugins import cartesia, elevenlabs, openai

# No retries, which would hide a failure; a long wait, for loaded machines.
PATIENT = {"conn_options": APIConnectOptions(max_retry=0, timeout=120)}


async def listen(name, stream):
    """Saves the audio. Returns its length, and its timed transcript as words with their starts."""
    async with stream:
        frames = [event.frame async for event in stream]
    save_pcm(name, b"".join(bytes(frame.data) for frame in frames), frames[0].sample_rate)
    words = [word for frame in frames for word in frame.userdata.get(USERDATA_TIMED_TRANSCRIPT, [])]
    return {"seconds": sum(frame.duration for frame in frames), "words": [[word, word.start_time] for word in words]}


def stream_tokens(tts, text, *, end=True):
    stream = tts.stream(**PATIENT)
    for token in tokens(text):
        stream.push_text(token)
    if end:
        stream.end_input()
    return stream


async def converse(index, tts, **unknown_voice):
    await listen(index, tts.synthesize(TEXTS[index], **PATIENT))
    # A barge-in while the LLM is still writing: an agent closes the stream, and opens another for its next reply.
    async with stream_tokens(tts, TEXTS[-1], end=False) as interrupted:
        await anext(interrupted)
    reply = await listen(index + 1, stream_tokens(tts, TEXTS[index + 1]))
    await listen("emoji", stream_tokens(tts, "👍"))
    tts.update_options(**unknown_voice)
    try:
        await listen("refused", stream_tokens(tts, "Hello."))
    except APIError as error:
        reply["refusal"] = f"{error.message} {error.__cause__}"
    await tts.aclose()
    return reply


async def main():
    # The first model asks for server-sent events, the second for a plain body.
    for index, model in enumerate(["gpt-4o-mini-tts", "tts-1"]):
        tts = openai.TTS(base_url=f"{URL}/v1", api_key=KEY, model=model)
        await listen(index, tts.synthesize(TEXTS[index], **PATIENT))
        await tts.aclose()

    async with aiohttp.ClientSession() as session:
        eleven = elevenlabs.TTS(base_url=f"{URL}/v1", api_key=KEY, http_session=session)
        report(
            voices=[voice.id for voice in await eleven.list_voices()],
            cartesia=await converse(2, cartesia.TTS(base_url=URL, api_key=KEY, http_session=session), voice="nobody"),
            elevenlabs=await converse(4, eleven, voice_id="nobody"),
        )


asyncio.run(main())
