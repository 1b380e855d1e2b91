"""A reply's audio as a file that plays while it is still arriving. One container, and one encoder, serves a reply."""

import asyncio
import struct
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, Literal, NamedTuple

import numpy as np

from streamtts.audio.encodings import SAMPLE_BYTES

Format = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]
MEDIA_TYPES: dict[Format, str] = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
}
MP3_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
UNKNOWN_SIZE = 0xFFFFFFFF
_WAV_TAGS = {"pcm_s16le": 1, "pcm_f32le": 3, "alaw": 6, "mulaw": 7}


class _Recipe(NamedTuple):
    muxer: str
    codec: str
    muxer_options: dict[str, str]
    codec_options: dict[str, str]


_RECIPES = {
    # A Xing header states the length, which is unknown here. At a constant bit rate players work it out from the size.
    "mp3": _Recipe("mp3", "libmp3lame", {"write_xing": "0", "id3v2_version": "0"}, {}),
    # By default a page holds back a second of audio.
    "opus": _Recipe("ogg", "libopus", {"page_duration": "20000"}, {"compression_level": "5"}),
    "aac": _Recipe("adts", "aac", {}, {"aac_coder": "fast"}),
    "flac": _Recipe("flac", "flac", {"metadata_header_padding": "0"}, {"frame_size": "1024"}),
}


async def contain(
    chunks: AsyncIterator[bytes], format: Format, sample_rate: int, encoding: str, bit_rate: int
) -> AsyncGenerator[bytes, None]:
    """Wraps mono audio as it comes. The compressed formats take `pcm_s16le` only."""
    if format in _RECIPES:
        encoder = await asyncio.to_thread(_Encoder, _RECIPES[format], sample_rate, bit_rate)
        async for chunk in chunks:
            if data := await asyncio.to_thread(encoder.push, chunk):
                yield data
        yield await asyncio.to_thread(encoder.finish)
        return
    header = _wav_header(sample_rate, encoding) if format == "wav" else b""
    async for chunk in chunks:
        yield header + chunk
        header = b""
    if header:
        yield header


def _wav_header(sample_rate: int, encoding: str) -> bytes:
    width = SAMPLE_BYTES[encoding]
    layout = struct.pack("<IHHIIHH", 16, _WAV_TAGS[encoding], 1, sample_rate, sample_rate * width, width, 8 * width)
    size = struct.pack("<I", UNKNOWN_SIZE)
    return b"RIFF" + size + b"WAVEfmt " + layout + b"data" + size


class _Sink:
    """Has no `seek`, so a muxer cannot plan to go back to bytes that have been sent."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: bytes) -> None:
        self._parts.append(data)

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


class _Encoder:
    def __init__(self, recipe: _Recipe, sample_rate: int, bit_rate: int) -> None:
        import av

        self._sink = _Sink()
        self._container = av.open(self._sink, "w", recipe.muxer, {"flush_packets": "1", **recipe.muxer_options})
        self._stream: Any = self._container.add_stream(
            recipe.codec, sample_rate, recipe.codec_options, layout="mono", bit_rate=bit_rate
        )
        self._sample_rate = sample_rate
        self._samples = 0
        self._container.start_encoding()

    def push(self, pcm: bytes) -> bytes:
        import av

        frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm, "<i2")[None], "s16", "mono")
        frame.sample_rate, frame.pts = self._sample_rate, self._samples
        self._samples += frame.samples
        self._container.mux(self._stream.encode(frame))
        return self._sink.take()

    def finish(self) -> bytes:
        self._container.mux(self._stream.encode(None))
        self._container.close()
        return self._sink.take()
