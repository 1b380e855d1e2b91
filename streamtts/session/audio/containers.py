"""Mono audio as a file: one that plays while it is still arriving, or a whole one that states its length.

The compressed formats take `pcm_s16le` only.
"""

import contextlib
import io
from collections.abc import AsyncGenerator, AsyncIterator
from fractions import Fraction
from typing import Any, BinaryIO, Literal, NamedTuple, Self

import numpy as np
from msgspec import Struct

from streamtts_client._wav import UNKNOWN_BYTES, wav_header

Format = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]
# An M4A file ends with its index, so it cannot play while it arrives.
FileFormat = Format | Literal["m4a"]
MEDIA_TYPES: dict[Format, str] = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
}
MP3_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)


class Tags(Struct):
    """What a compressed file says of itself. Only M4A takes the cover and the chapters."""

    title: str = ""
    author: str = ""
    cover: bytes = b""
    # Each one's title, and its start in seconds. They may be added until the file is closed.
    chapters: list[tuple[str, float]] = []


class _Recipe(NamedTuple):
    muxer: str
    codec: str
    codec_options: dict[str, str]
    # The muxer's options when the file is sent as it is made.
    streaming: dict[str, str]


_RECIPES = {
    # Level 7 skips LAME's noise shaping, which is most of its time. Its bit reservoir would hold back 50 ms more.
    # A Xing header states the length. Without one, players work it out from the size and the constant bit rate.
    "mp3": _Recipe(
        "mp3", "libmp3lame", {"compression_level": "7", "reservoir": "0"}, {"write_xing": "0", "id3v2_version": "0"}
    ),
    # By default a page holds back a second of audio.
    "opus": _Recipe("ogg", "libopus", {"compression_level": "5"}, {"page_duration": "20000"}),
    "aac": _Recipe("adts", "aac", {"aac_coder": "fast"}, {}),
    # The muxer for M4A itself, ipod, refuses a cover.
    "m4a": _Recipe("mp4", "aac", {"aac_coder": "fast"}, {}),
    "flac": _Recipe("flac", "flac", {"frame_size": "1024"}, {"metadata_header_padding": "0"}),
}


class AudioFile:
    """Writes to `file`, which it leaves open. If that can seek, closing goes back and states the length."""

    def __init__(
        self,
        file: BinaryIO,
        format: FileFormat,
        sample_rate: int,
        encoding: str = "pcm_s16le",
        bit_rate: int = 64_000,
        tags: Tags | None = None,
    ) -> None:
        self._file, self._format, self._sample_rate, self._encoding = file, format, sample_rate, encoding
        self._bytes = 0
        self._encoder = (
            _Encoder(file, _RECIPES[format], sample_rate, bit_rate, tags or Tags()) if format in _RECIPES else None
        )
        if format == "wav":
            file.write(self._wav_header(UNKNOWN_BYTES))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, audio: bytes) -> None:
        (self._encoder or self._file).write(audio)
        self._bytes += len(audio)

    def close(self) -> None:
        if self._encoder:
            self._encoder.close()
        elif self._format == "wav" and self._file.seekable():
            self._file.write(bytes(self._bytes % 2))  # RIFF pads a chunk to an even size
            self._file.seek(0)
            self._file.write(self._wav_header(self._bytes))

    def _wav_header(self, size: int) -> bytes:
        return wav_header(self._sample_rate, self._encoding, size, plain=True)


class Container:
    """A file in pieces. A second of audio takes a few milliseconds, so it can run on the event loop."""

    def __init__(self, format: Format, sample_rate: int, encoding: str, bit_rate: int) -> None:
        self._pipe = _Pipe()
        self._writer = AudioFile(self._pipe, format, sample_rate, encoding, bit_rate)

    def push(self, audio: bytes) -> bytes:
        """Returns the next piece, which may be empty. The first has the header."""
        self._writer.write(audio)
        return self._pipe.take()

    def finish(self) -> bytes:
        self._writer.close()
        return self._pipe.take()


async def contain(
    chunks: AsyncIterator[bytes], format: Format, sample_rate: int, encoding: str, bit_rate: int
) -> AsyncGenerator[bytes, None]:
    """Yields nothing before the first chunk has come."""
    container = Container(format, sample_rate, encoding, bit_rate)
    async for chunk in chunks:
        if piece := container.push(chunk):
            yield piece
    if piece := container.finish():
        yield piece


class _Pipe(io.BytesIO):
    """Cannot seek, so a muxer does not plan to go back to bytes that have been sent."""

    def seekable(self) -> bool:
        return False

    def take(self) -> bytes:
        piece = self.getvalue()
        self.seek(0)
        self.truncate()
        return piece


class _Encoder:
    def __init__(self, file: BinaryIO, recipe: _Recipe, sample_rate: int, bit_rate: int, tags: Tags) -> None:
        import av

        options = {} if file.seekable() else {"flush_packets": "1", **recipe.streaming}
        is_mp4 = recipe.muxer == "mp4"
        self._container = av.open(file, "w", recipe.muxer, options | ({"brand": "M4A "} if is_mp4 else {}))
        self._container.metadata.update(
            {name: text for name, text in (("title", tags.title), ("artist", tags.author)) if text}
        )
        self._chapters = tags.chapters if is_mp4 else []
        # PyAV resamples for a codec that lacks the audio's own rate.
        rates = av.Codec(recipe.codec, "w").audio_rates or [sample_rate]
        rate = min((rate for rate in rates if rate >= sample_rate), default=max(rates))
        self._stream: Any = self._container.add_stream(
            recipe.codec, rate, recipe.codec_options, layout="mono", bit_rate=bit_rate
        )
        self._sample_rate = sample_rate
        self._samples = 0
        if is_mp4 and tags.cover:
            self._add_cover(tags.cover)
        self._container.start_encoding()

    def write(self, pcm: bytes) -> None:
        import av

        if not pcm:
            return
        frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm, "<i2")[None], "s16", "mono")
        frame.sample_rate, frame.pts = self._sample_rate, self._samples
        self._samples += frame.samples
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        self._container.mux(self._stream.encode(None))
        if self._chapters:
            edges = [
                round(1000 * s)
                for s in (*(start_s for _, start_s in self._chapters), self._samples / self._sample_rate)
            ]
            self._container.set_chapters(
                [
                    {
                        "id": at,
                        "start": edges[at],
                        "end": edges[at + 1],
                        "time_base": Fraction(1, 1000),
                        "metadata": {"title": title},
                    }
                    for at, (title, _) in enumerate(self._chapters)
                ]
            )
        self._container.close()

    def _add_cover(self, image: bytes) -> None:
        """A cover that is not a sound JPEG or PNG is left out."""
        import av

        options = {"format_whitelist": "jpeg_pipe,png_pipe", "protocol_whitelist": "none", "max_pixels": "50000000"}
        with contextlib.suppress(av.FFmpegError), av.open(io.BytesIO(image), "r", options=options) as source:
            if (picture := source.streams.video[0]).width:
                packet = av.Packet(image)
                packet.stream = stream = self._container.add_stream_from_template(picture)
                stream.disposition = av.stream.Disposition.attached_pic
                self._container.mux(packet)
