"""Recordings to upload, and a reader for what the server sends back. FFmpeg does the writing and the reading."""

import io

import av
import numpy as np

# A file type's muxer and codec.
KINDS = {
    "wav": ("wav", "pcm_s16le"),
    "wav-8": ("wav", "pcm_u8"),
    "wav-24": ("wav", "pcm_s24le"),
    "wav-float": ("wav", "pcm_f32le"),
    "wav-mulaw": ("wav", "pcm_mulaw"),
    "flac": ("flac", "flac"),
    "mp3": ("mp3", "libmp3lame"),
    "ogg": ("ogg", "libopus"),
    "webm": ("webm", "libopus"),
    "aiff": ("aiff", "pcm_s16be"),
    "caf": ("caf", "pcm_s16le"),
    "caf-alac": ("caf", "alac"),
    "aac": ("adts", "aac"),
    "m4a": ("ipod", "aac"),
    "m4a-alac": ("ipod", "alac"),
    "mp4-fragments": ("mp4", "aac"),
    "au": ("au", "pcm_s16be"),
}


def hum(hz=180, seconds=1.5, rate=24000, pause_s=0.25):
    """A voiced sound in syllables, then a pause."""
    time = np.arange(round(seconds * rate)) / rate
    voiced = sum(np.sin(2 * np.pi * hz * harmonic * time) / harmonic for harmonic in (1, 2, 3))
    syllables = 0.6 - 0.4 * np.cos(2 * np.pi * 3 * time)
    return (0.25 * voiced * syllables * (time < seconds - pause_s)).astype(np.float32)


def record(samples=None, kind="wav", rate=24000, layout="mono", title="", **codec_options):
    """A file of mono `samples` in every channel, or of `samples` with a column for each."""
    samples = hum(rate=rate) if samples is None else samples
    if samples.ndim == 1:
        samples = np.repeat(samples[:, None], av.AudioLayout(layout).nb_channels, axis=1)
    muxer, codec = KINDS[kind]
    file = io.BytesIO()
    # Safari's recorder writes its MP4 in fragments.
    fragments = {"movflags": "empty_moov", "frag_duration": "500000"} if kind == "mp4-fragments" else {}
    with av.open(file, "w", muxer, {"fflags": "bitexact", **fragments}) as container:
        stream = container.add_stream(codec, rate, codec_options, layout=layout)
        if title:
            container.metadata["title"] = title
        frame = av.AudioFrame.from_ndarray(samples.astype(np.float32).reshape(1, -1), "flt", layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def play(data, rate):
    """A file's audio as mono float32 at `rate`."""
    resampler = av.AudioResampler("flt", "mono", rate)
    with av.open(io.BytesIO(data)) as container:
        frames = [out for frame in [*container.decode(audio=0), None] for out in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def pitch_hz(samples, rate):
    return int(np.abs(np.fft.rfft(samples, 10 * rate)).argmax() / 10 + 0.5)


def similarity(samples, original):
    """The correlation at the best alignment, since codecs add a delay: 1 for the same sound."""
    size = len(samples) + len(original)
    correlation = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(original, size).conj())
    return correlation.max() / np.linalg.norm(samples) / np.linalg.norm(original)


def mangle(data, rng):
    """`data` cut short, with a stretch missing, or with bytes changed in its header or anywhere."""
    damaged = bytearray(data)
    match rng.randrange(4):
        case 0:
            del damaged[rng.randrange(len(data)) :]
        case 1:
            start = rng.randrange(len(data))
            del damaged[start : start + rng.randrange(1, 2000)]
        case kind:
            for _ in range(rng.randint(1, 6)):
                damaged[rng.randrange(min(64, len(data)) if kind == 2 else len(data))] = rng.choice(
                    [0, 255, rng.randrange(256)]
                )
    return bytes(damaged)
