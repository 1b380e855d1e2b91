"""Reads an uploaded recording by its content and makes it fit to clone from. Blocking: call it from a thread."""

import ctypes
import io
import threading
import time
from collections.abc import Iterator
from functools import reduce
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
import soxr
from msgspec import Struct

from streamtts.link.errors import SpeechError

if TYPE_CHECKING:
    import av

FORMATS = "WAV, FLAC, MP3, Ogg, WebM, M4A, MP4, AAC, AIFF or CAF"
_OPTIONS = {
    # FFmpeg checks the demuxer before it reads a header, so a playlist is refused before it can name a URL or a path.
    "format_whitelist": "wav,flac,mp3,ogg,matroska,mov,aac,aiff,caf",
    "protocol_whitelist": "none",
    "max_pixels": "1",
    # Each track of an MP4 has an index, which each entry of its edit list would copy.
    "max_streams": "16",
    "advanced_editlist": "0",
    # For WAV: no search for another format hidden in the samples, which takes 8 ms. The first packet is still
    # searched, so packets are only as large as they must be to be few.
    "max_probe_packets": "0",
    "max_size": "16384",
}
# The processor time that a clip may take, for each minute that it may last. Ordinary files need a tenth of it.
WORK_S = 2.0
MAX_INDEX_BYTES = 16 << 20
_opening = threading.Lock()
MIN_RATE, MAX_RATE = 4_000, 384_000
MIN_S = 0.5
# A mix with less than this of the first channel's power has cancelled itself, as when one wire of a cable is reversed.
CANCELLED_SHARE = 0.1
# AAC adds up to this much, and a clip that was trimmed to the limit must pass.
CODEC_PADDING_S = 0.25
# Levels are those of the clip's loud windows, as a share of full scale.
WINDOW_S = 0.02
SILENT_LEVEL = 10 ** (-70 / 20)
QUIET_LEVEL = 10 ** (-26 / 20)
TARGET_LEVEL = 10 ** (-18 / 20)
# A clip ends mid-speech if its last windows, where lossy codecs put their padding, come this near its level.
ENDING_WINDOWS = 4
ENDING_SHARE = 10 ** (-15 / 20)
# Models carry on from a clip, and begin with a silence that grows with the clip's last: 0.75 s after one of 0.3 s.
PAUSE_S = 0.2
# A window is silence if it is this far below the clip's level.
SILENCE_SHARE = 10 ** (-35 / 20)


class Clip(Struct, frozen=True):
    samples: np.ndarray
    # Of the recording as it was uploaded.
    seconds: float
    warnings: list[str]


class _Upload(io.BytesIO):
    """Bounds the work of decoding, as neither size nor length does: a packet may hold 16 samples, or 255 channels."""

    def __init__(self, data: bytes, max_s: float, abandoned: threading.Event) -> None:
        super().__init__(data)
        self._abandoned = abandoned
        self._deadline_s = time.thread_time() + WORK_S * max(1, max_s / 60)

    def read(self, size: int | None = -1) -> bytes:
        # An early end is the way to stop FFmpeg within a call.
        return b"" if self._must_stop() else super().read(size)

    def check(self) -> None:
        if self._abandoned.is_set():
            raise _refusal("is no longer wanted")
        if self._must_stop():
            raise _refusal("takes too long to decode; save it again as WAV or MP3")

    def _must_stop(self) -> bool:
        return self._abandoned.is_set() or time.thread_time() > self._deadline_s


def read_clip(
    data: bytes, sample_rate: int, max_s: float, abandoned: threading.Event | None = None, *, trims: bool = True
) -> Clip:
    """Returns mono float32 at `sample_rate`. Raises SpeechError("bad_reference"), also once `abandoned` is set."""
    upload = _Upload(data, max_s, abandoned or threading.Event())
    warnings: list[str] = []
    # Files joined end to end may change rate part way.
    runs, seconds = [], 0.0
    for rate, frames in groupby(_decode(upload, max_s, warnings), key=lambda frame: frame[0]):
        mix, first = np.concatenate([samples for _, samples in frames], axis=1)
        run = first if mix.var() < CANCELLED_SHARE * first.var() else mix
        run -= run.mean()
        runs.append(run if rate == sample_rate else soxr.resample(run, rate, sample_rate))
        seconds += len(run) / rate
    if seconds < MIN_S:
        raise _refusal(f"holds {seconds:.2f} s of audio; at least {MIN_S} s is needed")
    samples = np.concatenate(runs)

    window = round(sample_rate * WINDOW_S)
    windows = samples[len(samples) % window :].reshape(-1, window)
    levels = np.sqrt(np.einsum("ij,ij->i", windows, windows) / window)
    # The fifth-loudest window: a click is shorter than that, and a word is longer.
    level = np.sort(levels)[-5]
    if level < SILENT_LEVEL:
        raise _refusal("is silent")
    gain = min(TARGET_LEVEL / level if level < QUIET_LEVEL else 1, 1 / max(samples.max(), -samples.min()))
    if level * gain < QUIET_LEVEL:
        warnings.append("The speech is quiet, and a loud noise in the clip keeps it from being levelled.")
    samples *= gain
    if trims:
        sound = np.flatnonzero(levels > level * SILENCE_SHARE) * window + len(samples) % window
        pause = round(sample_rate * PAUSE_S)
        samples = samples[max(0, sound[0] - pause) : sound[-1] + window + pause]
    if levels[-ENDING_WINDOWS:].max() > level * ENDING_SHARE:
        warnings.append("The clip seems to end mid-speech, so replies may start with the cut word. End it in a pause.")
        # Models carry on from where the reference stops: give them a pause to carry on from.
        samples[-window:] *= np.linspace(1, 0, window)
        samples = np.pad(samples, (0, round(sample_rate * PAUSE_S)))
    return Clip(samples, seconds, warnings)


def _decode(upload: _Upload, max_s: float, warnings: list[str]) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each frame's rate and `_mixed` samples. Headers can lie, so the length is counted while decoding."""
    import av

    seconds, damaged = 0.0, False
    try:
        with _open(upload) as container:
            if not container.streams.audio:
                raise _refusal("has no audio track")
            for packet in container.demux(container.streams.audio[0]):
                upload.check()
                try:
                    frames = packet.decode()
                except av.InvalidDataError:
                    frames, damaged = [], True
                for frame in frames:
                    if not MIN_RATE <= frame.sample_rate <= MAX_RATE:
                        raise _refusal(f"has a rate of {frame.sample_rate} Hz, outside {MIN_RATE} to {MAX_RATE}")
                    seconds += frame.samples / frame.sample_rate
                    if seconds > max_s + CODEC_PADDING_S:
                        raise _refusal(f"is longer than the limit of {max_s:g} s (limits.reference_s)")
                    yield frame.sample_rate, _mixed(frame)
    # Besides FFmpeg's own errors, PyAV lets through those of seeking the buffer to where a broken header points.
    except (av.FFmpegError, ValueError, OverflowError, IndexError):
        upload.check()
        raise _refusal(f"is not readable as {FORMATS} audio") from None
    if damaged:
        warnings.append("Part of the clip is damaged and was skipped.")


def _open(upload: _Upload) -> "av.container.InputContainer":
    import av

    # PyAV 18 fails on a tag that is not UTF-8 unless told otherwise. PyAV 19 does not, and has no such argument.
    lenient: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
    # An MP4 of 11 KB can declare 80 million packets, and FFmpeg would take 3 GB to index them. Its only guard is a
    # limit on one allocation, which holds for the whole process and which PyAV does not expose.
    limit_allocations = ctypes.CDLL(av._core.__file__).av_max_alloc
    with _opening:
        limit_allocations(ctypes.c_size_t(MAX_INDEX_BYTES))
        try:
            return av.open(upload, "r", options=_OPTIONS, **lenient)
        finally:
            limit_allocations(ctypes.c_size_t(2**31 - 1))  # FFmpeg's default


def _mixed(frame: "av.AudioFrame") -> np.ndarray:
    """Two rows: the mean of the channels, and the first channel."""
    raw = frame.to_ndarray()
    channels = raw if frame.format.is_planar else raw.reshape(frame.samples, -1).T
    # NaN fails the comparison too. Some editors write floats on the 16-bit scale, which levelling mends.
    if raw.dtype.kind == "f" and not (np.abs(channels) <= 1 << 16).all():
        raise _refusal("holds samples that are not finite, or far beyond full scale")
    full_scale = 1 if raw.dtype.kind == "f" else 2 ** (8 * raw.itemsize - 1)
    # Unsigned 8-bit audio keeps its offset, which goes with the clip's mean.
    mix = reduce(np.add, channels.astype(np.float32)) / len(channels)
    return np.array([mix, channels[0]], np.float32) * np.float32(1 / full_scale)


def _refusal(why: str) -> SpeechError:
    return SpeechError("bad_reference", f"the reference clip {why}")
