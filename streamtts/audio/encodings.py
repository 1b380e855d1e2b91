"""Float samples as bytes: linear PCM, and the two telephone laws of G.711."""

import numpy as np

SAMPLE_BYTES = {"pcm_s16le": 2, "pcm_f32le": 4, "mulaw": 1, "alaw": 1}


def _mulaw(linear: np.ndarray) -> np.ndarray:
    biased = np.minimum(np.abs(linear >> 2) + 33, 0x1FFF)
    segment = np.frexp(biased)[1] - 6
    code = segment << 4 | (biased >> (segment + 1)) & 0xF
    return (code ^ np.where(linear < 0, 0x7F, 0xFF)).astype(np.uint8)


def _alaw(linear: np.ndarray) -> np.ndarray:
    magnitude = np.where(linear < 0, ~linear, linear) >> 3
    segment = np.maximum(np.frexp(magnitude)[1] - 5, 0)
    code = segment << 4 | (magnitude >> np.maximum(segment, 1)) & 0xF
    return (code ^ np.where(linear < 0, 0x55, 0xD5)).astype(np.uint8)


# Indexed by a 16-bit sample's bit pattern.
_LINEAR = np.arange(1 << 16, dtype=np.uint16).view(np.int16).astype(np.int32)
_LAWS = {"mulaw": _mulaw(_LINEAR), "alaw": _alaw(_LINEAR)}


def encode(samples: np.ndarray, encoding: str) -> bytes:
    """The samples must be within full scale, or they wrap around as integers."""
    if encoding == "pcm_f32le":
        return samples.astype("<f4", copy=False).tobytes()
    linear = np.rint(samples * 32767, out=np.empty(len(samples), "<i2"), casting="unsafe")
    if encoding == "pcm_s16le":
        return linear.tobytes()
    return _LAWS[encoding][linear.view("<u2")].tobytes()
