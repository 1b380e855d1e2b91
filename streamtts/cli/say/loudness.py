"""Brings a take to a loudness in LUFS, and evens out the jumps between its sentences. FFmpeg's meter measures it."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from itertools import chain

import numpy as np

from streamtts.session.audio.encodings import encode
from streamtts.session.audio.volume import Amplifier

# The meter reads the last WINDOW_S every HOP_S. Its gates are those of ITU-R BS.1770.
HOP_S, WINDOW_S = 0.1, 0.4
SILENT_LUFS, PAUSE_LU = -70, -10
# The gain follows the loudness of about a sentence, so that words keep their stress, and stays this near its mean.
SENTENCE_S, MOST_SWING_DB = 4.0, 6.0


def levelled(blocks: Callable[[], Iterable[bytes]], sample_rate: int, target_lufs: float) -> Iterator[bytes]:
    """`blocks` gives 16-bit audio, and is called three times."""
    powers = _meter(blocks(), sample_rate)
    if not (is_speech := _gate(powers)).any():
        return iter(blocks())
    window, overall = np.hanning(round(SENTENCE_S / HOP_S) | 1), powers[is_speech].mean()
    weights, sums = (np.convolve(x, window)[len(window) // 2 :][: len(x)] for x in (is_speech, powers * is_speech))
    local = (sums + 0.1 * overall) / (weights + 0.1)
    gains_db = target_lufs - _db(overall) + np.clip(_db(overall / local), -MOST_SWING_DB, MOST_SWING_DB)
    # The limiter takes some loudness away, so the result is measured once and made up.
    powers = _meter(_amplified(blocks(), sample_rate, gains_db), sample_rate)
    return _amplified(blocks(), sample_rate, gains_db + target_lufs - _db(powers[_gate(powers)].mean()))


def _meter(blocks: Iterable[bytes], sample_rate: int) -> np.ndarray:
    """The weighted power of each window."""
    import av

    graph, powers = av.filter.Graph(), []
    source = graph.add_abuffer(sample_rate=sample_rate, format="s16", layout="mono", time_base=Fraction(1, sample_rate))
    graph.link_nodes(source, graph.add("ebur128", "metadata=1"), graph.add("abuffersink")).configure()
    for block in chain(blocks, [bytes(2 * round(WINDOW_S * sample_rate))]):
        frame = av.AudioFrame.from_ndarray(np.frombuffer(block, "<i2")[None], "s16", "mono")
        frame.sample_rate = sample_rate
        graph.push(frame)
        with contextlib.suppress(av.BlockingIOError):
            while True:
                powers.append(10 ** (float(graph.pull().metadata["lavfi.r128.M"]) / 10))
    return np.nan_to_num(powers)


def _gate(powers: np.ndarray) -> np.ndarray:
    is_sound = powers > 10 ** (SILENT_LUFS / 10)
    return is_sound & (powers > powers[is_sound].mean() * 10 ** (PAUSE_LU / 10)) if is_sound.any() else is_sound


def _amplified(blocks: Iterable[bytes], sample_rate: int, gains_db: np.ndarray) -> Iterator[bytes]:
    centres = ((np.arange(len(gains_db)) + 1) * HOP_S - WINDOW_S / 2) * sample_rate
    # It limits only when its own gain is over 1.
    limiter, gains, at = Amplifier(sample_rate, 2), 10 ** (gains_db / 20) / 2 / 32768, 0
    for block in blocks:
        samples = np.frombuffer(block, "<i2")
        if len(out := limiter.push(samples * np.interp(np.arange(at, at := at + len(samples)), centres, gains))):
            yield encode(out, "pcm_s16le")
    yield encode(limiter.flush(), "pcm_s16le")


def _db(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power)
