import numpy as np
import pytest

from streamtts.session.audio.stream import Converter

RATE = 24000
TONE = np.sin(2 * np.pi * 200 * np.arange(RATE) / RATE).astype(np.float32)
# Quiet, loud, quiet.
SPEECH = np.concatenate([0.1 * TONE, 0.95 * TONE, 0.1 * TONE])


def convert(chunks, volume, rate=RATE, speed=1):
    converter = Converter(RATE, rate, "pcm_f32le", speed, volume)
    return np.frombuffer(b"".join([*map(converter.push, chunks), converter.flush()]), "<f4")


@pytest.mark.parametrize("volume", [0, 0.5, 2])
def test_where_there_is_room_volume_is_a_plain_gain(volume):
    np.testing.assert_allclose(convert([0.4 * TONE], volume), 0.4 * TONE * volume, atol=1e-6)


@pytest.mark.parametrize(("rate", "speed"), [(RATE, 1), (8000, 1.5)])
def test_a_loud_passage_is_turned_down_rather_than_clipped(rate, speed):
    samples = convert([SPEECH], 4, rate, speed)
    quiet, loud, after = (part[len(part) // 4 : -len(part) // 4] for part in np.array_split(samples, 3))
    assert np.abs(samples).max() < 0.99
    assert np.abs(quiet).max() == pytest.approx(0.4, abs=0.01) == np.abs(after).max()
    assert np.abs(loud).max() / loud.std() == pytest.approx(np.sqrt(2), abs=0.02)  # still a sine


def test_the_result_does_not_depend_on_how_the_audio_was_cut():
    edges = np.sort(np.random.default_rng(0).integers(len(SPEECH), size=300))
    np.testing.assert_allclose(convert(np.split(SPEECH, edges), 4), convert([SPEECH], 4), atol=1e-6)
