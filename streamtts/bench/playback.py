"""Reads a reply that came as a file. That waits until the run is over, so that it costs the run nothing."""

import bisect
import io
import itertools

from streamtts.bench.figures import Outcome

# The formats that are bare samples, whose length is known as they arrive.
SAMPLE_BYTES = {"pcm": 2, "mulaw": 1, "alaw": 1}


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


def decode(outcome: Outcome, format: str) -> bytes:
    """The reply as 16-bit samples at `outcome.sample_rate`."""
    if format == "pcm" or outcome.error:
        return outcome.audio
    import av

    resampler = av.AudioResampler("s16", "mono", outcome.sample_rate)
    bare = format if format in SAMPLE_BYTES else None
    with av.open(io.BytesIO(outcome.audio), "r", bare, {"sample_rate": str(outcome.sample_rate)}) as container:
        frames = [out for frame in [*container.decode(audio=0), None] for out in resampler.resample(frame)]
    return b"".join(frame.to_ndarray().tobytes() for frame in frames)
