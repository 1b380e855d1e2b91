"""Turns a voice's name, or an uploaded clip, into the running model's reference."""

import asyncio
import hashlib
import re
from collections import OrderedDict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import numpy as np
from msgspec import Struct

from streamtts.audio.clips import read_clip
from streamtts.contract.speech import ModelInfo, Reference, SpeechError
from streamtts.voices.store import VoiceStore, check_name

CACHED_ENCODINGS = 256
MAX_TRANSCRIPT_CHARS = 4096
# Each holds its clip in memory while it waits for the encoder.
MAX_UPLOADS = 16
# What other vendors' clients send unless told otherwise: OpenAI's names, and Cartesia's UUIDs.
_STOCK_VOICE = re.compile(
    "alloy|ash|ballad|cedar|coral|echo|fable|marin|nova|onyx|sage|shimmer|verse"
    r"|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    re.IGNORECASE,
)


class Model(Protocol):
    """The part of the pipeline that voices need."""

    info: ModelInfo
    voices: dict[str, Reference | None]

    async def encode(self, samples: np.ndarray, text: str) -> Reference: ...


class Encoded(Struct, frozen=True):
    reference: Reference
    seconds: float
    warnings: list[str]


class VoiceLibrary:
    """Lives on the event loop. Every refusal is a SpeechError."""

    def __init__(
        self, pipeline: Model, directory: Path, aliases: Mapping[str, str], *, max_voices: int, max_reference_s: float
    ) -> None:
        self._pipeline = pipeline
        self._store = VoiceStore(directory, max_voices)
        self._aliases = aliases
        self._max_reference_s = max_reference_s
        # By the audio's hash and the transcript, least recently used first.
        self._cache: OrderedDict[tuple[str, str], Encoded] = OrderedDict()
        # One clip at a time: turns that want the same one wait for it instead of encoding it again.
        self._encoding = asyncio.Lock()
        self._uploads = asyncio.Semaphore(MAX_UPLOADS)
        # A thread of its own, so that uploads cannot hold up the threads that replies need.
        self._decoder = ThreadPoolExecutor(1, "clips")

    @property
    def can_clone(self) -> bool:
        return "reference" in self._pipeline.info.features

    def names(self) -> list[str]:
        """The voices that this model can speak in: built in, then stored."""
        stored = self._store.names() if self.can_clone else []
        return list(dict.fromkeys([*self._pipeline.voices, *stored]))

    def is_built_in(self, name: str) -> bool:
        return name in self._pipeline.voices

    async def resolve(self, name: str) -> Reference | None:
        """Follows an alias, then tries the built-in voices, the stored ones, and other vendors' stock voices."""
        target = self._aliases.get(name, name)
        if self.is_built_in(target):
            return self._pipeline.voices[target]
        is_stock = target == name and _STOCK_VOICE.fullmatch(name)
        if (self.can_clone or not is_stock) and await asyncio.to_thread(self._store.__contains__, target):
            return await self._stored(target)
        if is_stock:
            return await self.resolve("default")
        subject = "`voice` is" if target == name else f"`voice` is an alias of '{target}', which is"
        built_in = ", ".join(self._pipeline.voices)
        raise SpeechError("unknown_voice", f"{subject} neither a stored voice nor a built-in one ({built_in})")

    async def encode(self, audio: bytes, text: str) -> Reference:
        return (await self._encode(audio, text)).reference

    async def add(self, name: str, audio: bytes, text: str) -> Encoded:
        """Stores or replaces a voice, once the model has shown that it can use the clip."""
        self._check_can_clone()
        check_name(name)
        if self.is_built_in(name) or self._aliases.get(name, name) != name:
            raise SpeechError("invalid_request", f"`name` is taken: '{name}' is a built-in voice or an alias")
        if self._uploads.locked():
            raise SpeechError("overloaded", f"{MAX_UPLOADS} voices are already being stored")
        async with self._uploads:
            encoded = await self._encode(audio, text)
            await asyncio.to_thread(self._store.write, name, audio, text)
        return encoded

    async def delete(self, name: str) -> None:
        if self.is_built_in(name):
            raise SpeechError("invalid_request", f"'{name}' is a built-in voice, which cannot be deleted")
        await asyncio.to_thread(self._store.delete, name)

    def _check_can_clone(self) -> None:
        if not self.can_clone:
            raise SpeechError("unsupported", f"the model '{self._pipeline.info.name}' cannot clone voices")

    async def _stored(self, name: str) -> Reference:
        # Read for every turn, since another process may have replaced the voice.
        manifest = await asyncio.to_thread(self._store.manifest, name)
        if encoded := self._cached((manifest.sha256, manifest.text.strip())):
            return encoded.reference
        return await self.encode(*await asyncio.to_thread(self._store.read, name))

    async def _encode(self, audio: bytes, text: str) -> Encoded:
        self._check_can_clone()
        info = self._pipeline.info
        if len(text) > MAX_TRANSCRIPT_CHARS:
            raise SpeechError("too_long", f"the transcript is over the limit of {MAX_TRANSCRIPT_CHARS} characters")
        text = text.strip()
        if info.needs_transcript and not text:
            raise SpeechError("bad_reference", f"the model '{info.name}' needs the clip's transcript, as `text`")
        key = (await asyncio.to_thread(hashlib.sha256, audio)).hexdigest(), text
        if encoded := self._cached(key):
            return encoded
        async with self._encoding:
            if encoded := self._cached(key):
                return encoded
            clip = await asyncio.get_running_loop().run_in_executor(
                self._decoder, read_clip, audio, info.reference_sample_rate, self._max_reference_s
            )
            reference = await self._pipeline.encode(clip.samples, text)
            self._cache[key] = encoded = Encoded(reference, clip.seconds, clip.warnings)
            if len(self._cache) > CACHED_ENCODINGS:
                self._cache.popitem(last=False)
            return encoded

    def _cached(self, key: tuple[str, str]) -> Encoded | None:
        if key in self._cache:
            self._cache.move_to_end(key)
        return self._cache.get(key)
