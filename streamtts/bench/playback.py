"""Listens to a reply's audio. That waits until the run is over, so that it costs the run nothing."""

import bisect
import io
import itertools
import math

from streamtts.bench.figures import OPENING_S, Outcome

# The formats that are bare samples, whose length is known as they arrive.
SAMPLE_BYTES = {"pcm": 2, "mulaw": 1, "alaw": 1}
# Nari's definition: sound is audible from the first two windows in a row with this RMS, once their means are removed.
WINDOW_S, HOP_S, AUDIBLE_RMS = 0.02, 0.01, 10 ** (-45 / 20)


def replay(outcome: Outcome) -> None:
    """Lets `outcome` hear each of its file's packets at the time when it came. A header is no audio."""
    import av

    ends = list(itertools.accumulate(size for _, size in outcome.arrivals))
    # WAV has no packets of its own, and FFmpeg's would be longer than a chunk.
    options = {"max_size": "1024", "max_probe_packets": "0"}
    try:
        with av.open(io.BytesIO(outcome.audio), "r", options=options) as container:
            position = 0
            for packet in container.demux():
                position = packet.pos or position  # of an Ogg page, only the first packet has one
                if packet.duration and packet.time_base:
                    now_s, _ = outcome.arrivals[bisect.bisect(ends, position)]
                    outcome.hear(now_s, packet.duration / packet.time_base.denominator * packet.time_base.numerator)
    except av.FFmpegError:
        outcome.error = outcome.error or "bad_audio"
    outcome.arrivals = []


def find_audible(outcome: Outcome, format: str) -> None:
    """Sets `audible_s`, for a player with no buffer."""
    import numpy as np

    rate = outcome.sample_rate
    samples = np.frombuffer(decode(outcome, format, OPENING_S), "<i2")[: int(OPENING_S * rate)] / 32768
    if len(samples) >= (window := round(WINDOW_S * rate)):
        hop = round(HOP_S * rate)
        is_loud = np.lib.stride_tricks.sliding_window_view(samples, window)[::hop].std(1) >= AUDIBLE_RMS
        if len(starts := np.flatnonzero(is_loud[:-1] & is_loud[1:])):
            outcome.audible_s = outcome.played_at_s(int(starts[0]) * hop / rate)


def decode(outcome: Outcome, format: str, until_s: float = math.inf) -> bytes:
    """The reply as 16-bit samples at `outcome.sample_rate`."""
    if format == "pcm" or outcome.error:  # a reply that was cut off may end within a sample
        return outcome.audio[: len(outcome.audio) // 2 * 2]
    import av

    resampler = av.AudioResampler("s16", "mono", outcome.sample_rate)
    bare = format if format in SAMPLE_BYTES else None
    with av.open(io.BytesIO(outcome.audio), "r", bare, {"sample_rate": str(outcome.sample_rate)}) as container:
        decoded = itertools.takewhile(lambda frame: (frame.time or 0) < until_s, container.decode(audio=0))
        frames = [out for frame in [*decoded, None] for out in resampler.resample(frame)]
    return b"".join(frame.to_ndarray().tobytes() for frame in frames)
