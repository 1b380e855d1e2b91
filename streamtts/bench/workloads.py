"""What a run asks of the server, and the named workloads."""

import asyncio
import contextlib
import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import Struct, structs

from streamtts.bench.sentences import SENTENCES
from streamtts_client import TTSError, Voices
from streamtts_client._wav import wav_header
from streamtts_client.messages import Priority

# The formats of each protocol. The first is the default.
FORMATS = {
    "native": ("pcm", "mulaw", "alaw"),
    "cartesia": ("pcm", "mulaw", "alaw"),
    "openai": ("mp3", "opus", "aac", "flac", "wav", "pcm"),
    "elevenlabs": ("mp3", "opus", "pcm", "mulaw", "alaw"),
}
CLIP_RATE = 24_000
CLIP_PAUSE_S = 0.4
TONE_S = 40
UPLOADS_AT_ONCE = 8


class Target(Struct, frozen=True, kw_only=True):
    """The server, and what every request asks of it."""

    url: str
    protocol: str = "native"
    format: str = "pcm"
    # Requests take them in turn.
    voices: tuple[str, ...] = ("default",)
    # Each request carries a clip that the server has never seen.
    clones: bool = False
    speed: float = 1.0
    seed: int = 0
    paced: bool = False
    # Text comes a word at a time, as from an LLM, and word times are asked for.
    live: bool = False
    # The words come slowly and at random, and now and then stall.
    uneven: bool = False
    # The listener cuts in after 1 to 3 s of each reply.
    barges: bool = False
    # Turns ask for the priority `background`, and those that are open when the run ends are cut off.
    background: bool = False
    timeout_s: float = 120.0
    keep_audio: bool = False

    @property
    def priority(self) -> Priority:
        return "background" if self.background else "live"


class Workload(NamedTuple):
    settings: dict[str, Any]  # fields of Target
    stored: int = 1
    clip_s: float = 10
    lines: int = 1
    # Clients start at random within `spread_s`. The run is steady from `settled_s`, and nothing starts after `end_s`.
    spread_s: float = 0.5
    settled_s: float = 1
    end_s: float = 6


WORKLOADS = {
    "plain": Workload({}, stored=0),
    "voice": Workload({}),
    "voices": Workload({}, stored=100),
    "long": Workload({}, clip_s=30),
    "clone": Workload({"clones": True}, stored=0),
    "mp3": Workload({"protocol": "openai", "format": "mp3"}),
    "speed": Workload({"speed": 1.2}),
    # A reply of three sentences plays for 13.8 s.
    "call": Workload(
        {"protocol": "cartesia", "format": "mulaw", "paced": True, "live": True},
        lines=3,
        spread_s=13.8,
        settled_s=13.8,
        end_s=26,
    ),
}
WORKLOADS["uneven"] = WORKLOADS["call"]._replace(settings=WORKLOADS["call"].settings | {"uneven": True})
WORKLOADS["barge"] = WORKLOADS["call"]._replace(
    settings=WORKLOADS["call"].settings | {"barges": True}, spread_s=3.5, settled_s=5, end_s=14
)
# About 20,000 characters.
WORKLOADS["book"] = Workload({"protocol": "openai", "format": "pcm", "background": True}, lines=290, end_s=14)


def noisy_tone() -> bytes:
    """16-bit samples to cut clips from. The noise has no seed, so that no server has one of them in its cache."""
    import numpy as np

    seconds = np.arange(TONE_S * CLIP_RATE) / CLIP_RATE
    samples = 0.2 * np.sin(2 * np.pi * 150 * seconds) + np.random.default_rng().normal(0, 0.02, len(seconds))
    return (samples * 32767).astype("<i2").tobytes()


def cut_clip(tone: bytes, seconds: float) -> bytes:
    """A WAV file of a random stretch of `tone`, and then a pause."""
    pause = round(CLIP_PAUSE_S * CLIP_RATE)
    count = round(seconds * CLIP_RATE) - pause
    start = secrets.randbelow(len(tone) // 2 - count)
    samples = tone[2 * start : 2 * (start + count)] + bytes(2 * pause)
    return wav_header(CLIP_RATE, "pcm_s16le", len(samples)) + samples


@contextlib.contextmanager
def stored_voices(target: Target, count: int, clip_s: float) -> Iterator[Target]:
    """Gives `target` with that many new voices, which are deleted afterwards."""
    voices, tone, prefix = Voices(target.url), noisy_tone(), f"bench-{secrets.token_hex(4)}"
    names = tuple(f"{prefix}-{index}" for index in range(count))

    async def add(first: int) -> None:
        for index in range(first, count, UPLOADS_AT_ONCE):
            said = [SENTENCES[(index + line) % len(SENTENCES)] for line in range(round(clip_s / 5))]
            await voices.add(names[index], cut_clip(tone, clip_s), " ".join(said))

    async def add_all() -> None:
        await asyncio.gather(*map(add, range(UPLOADS_AT_ONCE)))

    async def delete_all() -> None:
        await asyncio.gather(*map(voices.delete, names), return_exceptions=True)

    try:
        try:
            asyncio.run(add_all())
        except TTSError as error:
            raise ValueError(f"cannot store a voice, so name one with --voice: {error}") from None
        yield structs.replace(target, voices=names)
    finally:
        asyncio.run(delete_all())
