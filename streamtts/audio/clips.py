"""Reads an uploaded recording by its content and makes it fit to clone from. Blocking: call it from a thread."""

import io
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
import soxr
from msgspec import Struct

from streamtts.contract.speech import SpeechError

if TYPE_CHECKING:
    import av

# FFmpeg checks the demuxer before it reads a header, so a playlist is refused before it can name a URL or a path.
_OPTIONS = {"format_whitelist": "wav,flac,mp3,ogg,matroska,webm", "protocol_whitelist": "none", "max_pixels": "1"}
MIN_RATE, MAX_RATE = 4_000, 384_000
MIN_S = 0.5
# Levels are those of the clip's loud windows, as a share of full scale.
WINDOW_S = 0.02
SILENT_LEVEL = 10 ** (-70 / 20)
QUIET_LEVEL = 10 ** (-26 / 20)
TARGET_LEVEL = 10 ** (-18 / 20)
# A clip ends mid-speech if its last windows, where lossy codecs put their padding, come this near its level.
ENDING_WINDOWS = 4
ENDING_SHARE = 10 ** (-15 / 20)
PAUSE_S = 0.3


class Clip(Struct, frozen=True):
    samples: np.ndarray
    # Of the recording as it was uploaded.
    seconds: float
    warnings: list[str]


def read_clip(data: bytes, sample_rate: int, max_s: float) -> Clip:
    """Returns mono float32 at `sample_rate`, or raises SpeechError("bad_reference")."""
    warnings: list[str] = []
    # Files joined end to end may change rate part way.
    runs = [
        (rate, np.concatenate([samples for _, samples in run]))
        for rate, run in groupby(_decode(data, max_s, warnings), key=lambda frame: frame[0])
    ]
    seconds = sum(len(samples) / rate for rate, samples in runs)
    if seconds < MIN_S:
        raise _refusal(f"holds {seconds:.2f} s of audio; at least {MIN_S} s is needed")
    samples = np.concatenate([soxr.resample(run - run.mean(), rate, sample_rate) for rate, run in runs])

    window = round(sample_rate * WINDOW_S)
    levels = np.sqrt(np.square(samples[len(samples) % window :]).reshape(-1, window).mean(axis=1))
    # The fifth-loudest window: a click is shorter than that, and a word is longer.
    level = np.sort(levels)[-5]
    if level < SILENT_LEVEL:
        raise _refusal("is silent")
    gain = min(TARGET_LEVEL / level if level < QUIET_LEVEL else 1, 1 / np.abs(samples).max())
    if level * gain < QUIET_LEVEL:
        warnings.append("The speech is quiet, and a loud noise in the clip keeps it from being levelled.")
    samples *= gain
    if levels[-ENDING_WINDOWS:].max() > level * ENDING_SHARE:
        warnings.append("The clip seems to end mid-speech, so replies may start with the cut word. End it in a pause.")
        # Models carry on from where the reference stops: give them a pause to carry on from.
        samples[-window:] *= np.linspace(1, 0, window)
        samples = np.pad(samples, (0, round(sample_rate * PAUSE_S)))
    return Clip(samples, seconds, warnings)


def _decode(data: bytes, max_s: float, warnings: list[str]) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each frame's rate and mono samples. Headers can lie, so the length is counted while decoding."""
    import av

    seconds, damaged = 0.0, False
    # PyAV 18 fails on a tag that is not UTF-8 unless told otherwise. PyAV 19 does not, and has no such argument.
    lenient: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
    try:
        with av.open(io.BytesIO(data), "r", options=_OPTIONS, **lenient) as container:
            if not container.streams.audio:
                raise _refusal("has no audio track")
            for packet in container.demux(container.streams.audio[0]):
                try:
                    frames = packet.decode()
                except av.InvalidDataError:
                    frames, damaged = [], True
                for frame in frames:
                    if not MIN_RATE <= frame.sample_rate <= MAX_RATE:
                        raise _refusal(f"has a rate of {frame.sample_rate} Hz, outside {MIN_RATE} to {MAX_RATE}")
                    seconds += frame.samples / frame.sample_rate
                    if seconds > max_s + 1e-6:
                        raise _refusal(f"is longer than the limit of {max_s:g} s (limits.reference_s)")
                    yield frame.sample_rate, _mono(frame)
    # Besides FFmpeg's own errors, PyAV lets through those of seeking the buffer to where a broken header points.
    except (av.FFmpegError, ValueError, OverflowError, IndexError):
        raise _refusal("is not readable as WAV, FLAC, MP3, Ogg or WebM audio") from None
    if damaged:
        warnings.append("Part of the clip is damaged and was skipped.")


def _mono(frame: "av.AudioFrame") -> np.ndarray:
    raw = frame.to_ndarray()
    channels = raw if frame.format.is_planar else raw.reshape(frame.samples, -1).T
    if raw.dtype.kind == "f":
        # NaN fails the comparison too. Some editors write floats on the 16-bit scale, which levelling mends.
        if not (np.abs(channels) <= 1 << 16).all():
            raise _refusal("holds samples that are not finite, or far beyond full scale")
        return channels.mean(axis=0, dtype=np.float32)
    # Unsigned 8-bit audio keeps its offset, which goes with the clip's mean.
    return channels.mean(axis=0, dtype=np.float32) / 2.0 ** (8 * raw.itemsize - 1)


def _refusal(why: str) -> SpeechError:
    return SpeechError("bad_reference", f"the reference clip {why}")
