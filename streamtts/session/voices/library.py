"""Turns a voice's name, or an uploaded clip, into the running model's reference."""

import asyncio
import hashlib
import re
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from streamtts.link.client import Link
from streamtts.link.errors import SpeechError
from streamtts.link.messages import Encode
from streamtts.link.shared import SharedWork
from streamtts.link.speech import Encoded, ModelInfo, VoicePrompt
from streamtts.session.audio.clips import read_clip
from streamtts.session.voices.store import VoiceStore, check_name

MAX_TRANSCRIPT_CHARS = 4096
# Each holds its clip in memory while it waits for the encoder.
MAX_UPLOADS = 16
MAX_DECODED_CLIPS = 16
DECODERS = DISK_THREADS = 4
LOCK_WAIT_S = 10.0
# What other vendors' clients send unless told otherwise: OpenAI's names, Cartesia's UUIDs, ElevenLabs' ids, and
# Kokoro's names, which may be blended as in af_bella(2)+af_sky.
_STOCK_VOICE = re.compile(
    "alloy|ash|ballad|cedar|coral|echo|fable|marin|nova|onyx|sage|shimmer|verse"
    r"|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|(?-i:(?=.{0,19}[A-Z]))[a-z0-9]{20}"
    r"|([+-]?[abefhijpz][fm]_[a-z0-9]{1,20}(\([0-9.]{1,8}\))?){1,16}",
    re.IGNORECASE,
)


T = TypeVar("T")


class VoiceLibrary:
    """Lives on the event loop. Every refusal is a SpeechError."""

    def __init__(
        self,
        link: Link,
        directory: Path,
        aliases: Mapping[str, str],
        *,
        max_voices: int,
        max_reference_s: float,
        trims: bool = True,
    ) -> None:
        self._link = link
        self._store = VoiceStore(directory, max_voices)
        self.aliases = aliases
        self._max_reference_s, self._trims = max_reference_s, trims
        self._clips: SharedWork[Encoded] = SharedWork()
        # A clip takes no seat until it speaks, but there is no use in preparing more of them than could.
        self._max_clips = max(link.description.seats + link.description.queued_turns, MAX_UPLOADS)
        self._uploads = asyncio.Semaphore(MAX_UPLOADS)
        # Bounds the decoded clips in memory, from their reading to the end of their encoding.
        self._preparing = asyncio.Semaphore(MAX_DECODED_CLIPS)
        # Threads of their own, so that a slow clip or a slow disk holds up nothing else.
        self._decoders = ThreadPoolExecutor(DECODERS, "clips")
        self._disk = ThreadPoolExecutor(DISK_THREADS, "voices")
        # Writers take turns anyway, and one may have to wait for another server's.
        self._writer = ThreadPoolExecutor(1, "voice writer")

    @property
    def _info(self) -> ModelInfo:
        return self._link.description.info

    @property
    def _built_in(self) -> dict[str, VoicePrompt | None]:
        return self._link.description.voices

    @property
    def can_clone(self) -> bool:
        return "reference" in self._info.features

    async def names(self) -> list[str]:
        """The voices that this model can speak in: built in, then stored."""
        stored = await self._on_disk(self._store.names) if self.can_clone else []
        return list(dict.fromkeys([*self._built_in, *stored]))

    def is_built_in(self, name: str) -> bool:
        return name in self._built_in

    async def titles(self) -> dict[str, str]:
        """Like `names`, with what each voice was called when it was cloned."""
        stored = await self._on_disk(self._store.titles) if self.can_clone else {}
        return {name: name for name in self._built_in} | {x: stored[x] for x in stored if not self.is_built_in(x)}

    async def title(self, name: str) -> str:
        return name if self.is_built_in(name) else (await self._on_disk(self._store.manifest, name)).title or name

    async def resolve(self, name: str) -> VoicePrompt | None:
        found = await self.find(name)
        return self._built_in[found] if self.is_built_in(found) else await self._stored(found)

    async def find(self, name: str) -> str:
        """Follows an alias, then tries the built-in voices, the stored ones, and other vendors' stock voices."""
        target = self.aliases.get(name, name)
        if self.is_built_in(target):
            return target
        is_stock = target == name and _STOCK_VOICE.fullmatch(name)
        if (self.can_clone or not is_stock) and await self._on_disk(self._store.__contains__, target):
            return target
        if self.is_built_in(target.lower()):  # Qwen3-TTS's makers write their presets with capitals
            return target.lower()
        if is_stock:
            return await self.find("default")
        subject = "`voice` is" if target == name else f"`voice` is an alias of '{target}', which is"
        built_in = ", ".join(self._built_in)
        raise SpeechError("unknown_voice", f"{subject} neither a stored voice nor a built-in one ({built_in})")

    async def encode(self, audio: bytes, text: str) -> VoicePrompt:
        return (await self._encode(audio, text)).reference

    async def add(self, name: str, audio: bytes, text: str, title: str = "") -> Encoded:
        """Stores or replaces a voice, once the model has shown that it can use the clip."""
        self._check_can_clone()
        check_name(name)
        if self.is_built_in(name) or self.aliases.get(name, name) != name:
            raise SpeechError("invalid_request", f"`name` is taken: '{name}' is a built-in voice or an alias")
        if self._uploads.locked():
            raise SpeechError("overloaded", f"{MAX_UPLOADS} voices are already being stored")
        async with self._uploads:
            encoded = await self._encode(audio, text)
            await self._link.check_voice(encoded.reference)
            await self._change(self._store.write, name, audio, text, title)
        return encoded

    async def delete(self, name: str) -> None:
        if self.is_built_in(name):
            raise SpeechError("invalid_request", f"'{name}' is a built-in voice, which cannot be deleted")
        await self._change(self._store.delete, name)

    def _check_can_clone(self) -> None:
        if not self.can_clone:
            raise SpeechError("unsupported", f"the model '{self._info.name}' cannot clone voices")

    def _check_transcript(self, text: str) -> None:
        self._check_can_clone()
        if len(text) > MAX_TRANSCRIPT_CHARS:
            raise SpeechError("too_long", f"the transcript is over the limit of {MAX_TRANSCRIPT_CHARS} characters")
        if self._info.needs_transcript and not text.strip():
            raise SpeechError("bad_reference", f"the model '{self._info.name}' needs the clip's transcript, as `text`")

    async def _stored(self, name: str) -> VoicePrompt:
        # Read for every turn, since another process may have replaced the voice.
        manifest = await self._on_disk(self._store.manifest, name)
        self._check_transcript(manifest.text)

        async def read() -> Encoded:
            async with self._preparing:
                audio, text = await self._on_disk(self._store.read, name)
                return _with_transcript(await self._prepare(audio, await self._hash(audio)), text)

        if known := await self._link.encode(Encode(manifest.sha256)):
            return _with_transcript(known, manifest.text).reference
        return (await self._clips.join(f"{name} {manifest.sha256} {manifest.text}", read)).reference

    async def _encode(self, audio: bytes, text: str) -> Encoded:
        self._check_transcript(text)
        sha256 = await self._hash(audio)

        async def prepare() -> Encoded:
            async with self._preparing:
                return await self._prepare(audio, sha256)

        encoded = await self._link.encode(Encode(sha256))
        if not encoded and sha256 not in self._clips.tasks and len(self._clips.tasks) >= self._max_clips:
            raise SpeechError("overloaded", f"{len(self._clips.tasks)} clips are waiting to be cloned (limits.turns)")
        return _with_transcript(encoded or await self._clips.join(sha256, prepare), text)

    async def _prepare(self, audio: bytes, sha256: str) -> Encoded:
        rate, abandoned = self._info.reference_sample_rate, threading.Event()
        try:
            clip = await asyncio.wrap_future(
                self._decoders.submit(read_clip, audio, rate, self._max_reference_s, abandoned, trims=self._trims)
            )
        finally:
            abandoned.set()
        encoded = await self._link.encode(Encode(sha256, clip.samples, clip.seconds, tuple(clip.warnings)))
        assert encoded
        return encoded

    async def _hash(self, audio: bytes) -> str:
        return (await asyncio.to_thread(hashlib.sha256, audio)).hexdigest()

    async def _on_disk(self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.wrap_future(self._disk.submit(function, *arguments))

    async def _change(self, function: Callable[..., None], *arguments: object) -> None:
        await asyncio.wrap_future(self._writer.submit(function, *arguments, deadline_s=time.monotonic() + LOCK_WAIT_S))


def _with_transcript(encoded: Encoded, text: str) -> Encoded:
    return replace(encoded, reference=replace(encoded.reference, text=text.strip()))
