"""Audio through the machine's speakers, by PortAudio."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

SAMPLE_TYPES = {"pcm_s16le": "int16", "pcm_f32le": "float32"}
# A write cannot be interrupted, so this is how long Ctrl-C may wait.
WRITE_S = 0.1


def find_speakers() -> ModuleType:
    try:
        import sounddevice
    except OSError:
        raise ValueError("--play needs PortAudio: on Debian and Ubuntu, `apt install libportaudio2`") from None
    try:
        sounddevice.query_devices(kind="output")
    except sounddevice.PortAudioError:
        raise ValueError("cannot play: this machine has no audio output") from None
    return sounddevice


@contextlib.asynccontextmanager
async def playing(sample_rate: int, encoding: str) -> AsyncIterator[Callable[[bytes], Awaitable[None]]]:
    """Yields a function that queues audio, and waits while the device's buffer is full."""
    sounddevice = find_speakers()

    async def play(audio: bytes) -> None:
        step = int(WRITE_S * sample_rate) * stream.samplesize
        for offset in range(0, len(audio), step):
            await asyncio.wrap_future(thread.submit(stream.write, audio[offset : offset + step]))

    try:
        stream = sounddevice.RawOutputStream(sample_rate, channels=1, dtype=SAMPLE_TYPES[encoding], latency=0.2)
        with stream, ThreadPoolExecutor(1) as thread:  # Leaving waits for the last write, then for it to be heard.
            yield play
    except sounddevice.PortAudioError as error:
        raise ValueError(f"cannot play at {sample_rate} Hz: {error}") from None
