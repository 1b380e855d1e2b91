import itertools

import av
import numpy as np
import pytest
import soxr

from streamtts.session.audio.encodings import SAMPLE_BYTES
from streamtts.session.audio.stream import Converter
from tests.recordings import play
from tests.session.audio.test_containers import whole_file


def tone(hz, seconds, rate):
    return (0.5 * np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def convert(chunks, model_rate, rate, encoding="pcm_f32le", speed=1.0):
    converter = Converter(model_rate, rate, encoding, speed)
    parts = [*map(converter.push, chunks), converter.flush()]
    assert all(len(part) % SAMPLE_BYTES[encoding] == 0 for part in parts)
    data = b"".join(parts)
    assert converter.seconds == len(data) / SAMPLE_BYTES[encoding] / rate
    return data


def floats(data):
    return np.frombuffer(data, "<f4")


@pytest.mark.parametrize("seed", range(40))
def test_output_does_not_depend_on_where_the_input_was_cut(seed):
    rng = np.random.default_rng(seed)
    model_rate = int(rng.choice([24000, 44100, 48000]))
    rate = int(rng.choice([8000, 16000, 24000, 48000, rng.integers(8000, 48001)]))
    speed = float(rng.choice([0.25, 1, 4, rng.uniform(0.25, 1), rng.uniform(1, 4)]))
    samples = rng.uniform(-0.4, 0.4, rng.choice([3, 500, 30000])).astype(np.float32)
    chunks = np.split(samples, np.sort(rng.integers(0, len(samples), 60)))
    whole = floats(convert([samples], model_rate, rate, speed=speed))
    np.testing.assert_allclose(floats(convert(chunks, model_rate, rate, speed=speed)), whole, atol=1e-6)
    assert abs(len(whole) - len(samples) / speed * rate / model_rate) <= 1.5


@pytest.mark.parametrize("rate", [8000, 11025, 22050, 44100, 48000])
def test_resampled_chunks_join_into_a_one_pass_resample(rate):
    samples = tone(300, 1, 24000)
    streamed = floats(convert(np.array_split(samples, 23), 24000, rate))
    np.testing.assert_allclose(streamed, soxr.resample(samples, 24000, rate), atol=1e-5)


@pytest.mark.parametrize(("model_rate", "rate"), list(itertools.product([24000, 44100, 48000], [8000, 24000, 47999])))
def test_two_seconds_last_two_seconds_at_the_same_pitch_at_any_rate(model_rate, rate):
    data = convert(np.array_split(tone(440, 2, model_rate), 9), model_rate, rate, "pcm_s16le")
    assert len(data) == 2 * rate * 2
    assert np.abs(np.fft.rfft(np.frombuffer(data, "<i2"))).argmax() == 880


def test_what_a_lower_rate_cannot_carry_is_removed_not_folded_back():
    assert np.abs(floats(convert([tone(6000, 1, 24000)], 24000, 8000))[400:-400]).max() < 1e-3


@pytest.mark.parametrize("speed", [0.25, 0.5, 0.8, 1.01, 1.3, 2, 4])
@pytest.mark.parametrize("hz", [70, 233])
def test_speed_changes_the_length_and_keeps_pitch_and_level_without_clicks(speed, hz):
    samples = tone(hz, 2, 24000)
    out = floats(convert(np.array_split(samples, 31), 24000, 24000, speed=speed))
    assert len(out) == round(len(samples) / speed)
    assert np.abs(np.fft.rfft(out, 240000)).argmax() / 10 == pytest.approx(hz, abs=1)
    steady = out[: -round(1500 / min(speed, 1))]
    assert np.abs(np.diff(steady)).max() < 1.05 * np.abs(np.diff(samples)).max()
    assert steady.std() == pytest.approx(samples.std(), rel=0.02)


@pytest.mark.parametrize("speed", [0.5, 1, 2])
def test_a_flush_releases_the_ending_and_pushing_may_go_on(speed):
    samples = np.concatenate([np.zeros(12000, np.float32), tone(300, 0.06, 24000)])
    converter = Converter(24000, 8000, "pcm_f32le", speed)
    first = converter.push(samples) + converter.flush()
    assert np.abs(floats(first)[-400:]).max() > 0.45
    assert converter.flush() == b""
    assert converter.push(samples) + converter.flush() == first


def test_overshoot_is_clipped_not_wrapped():
    square = np.sign(tone(100, 0.2, 24000))
    out = np.frombuffer(convert([square], 24000, 16000, "pcm_s16le"), "<i2")
    expected = soxr.resample(square, 24000, 16000)
    assert expected.max() > 1
    np.testing.assert_allclose(out / 32767, expected.clip(-1, 1), atol=1e-4)


@pytest.mark.parametrize("law", ["mulaw", "alaw"])
def test_ffmpeg_decodes_every_telephone_sample_to_within_half_a_step(law):
    linear = np.arange(-32767, 32768)
    decoder = av.CodecContext.create(f"pcm_{law}", "r")
    decoder.sample_rate, decoder.layout = 8000, "mono"
    (frame,) = decoder.decode(av.Packet(convert([(linear / 32767).astype(np.float32)], 8000, 8000, law)))
    decoded = frame.to_ndarray()[0].astype(int)
    assert (np.diff(decoded) >= 0).all()
    assert (np.abs(decoded - linear) <= np.abs(linear) / 32 + 12).all()


@pytest.mark.parametrize("model_rate", [22050, 24000, 44100, 48000])
@pytest.mark.parametrize(("rate", "encoding", "held_ms"), [(8000, "mulaw", 3), (16000, "pcm_s16le", 35)])
def test_resampling_holds_back_little(model_rate, rate, encoding, held_ms):
    converter = Converter(model_rate, rate, encoding, 1)
    for count, chunk in enumerate(np.split(tone(300, 1, model_rate), 50), 1):
        converter.push(chunk)
        assert count * 20 - converter.seconds * 1000 < held_ms


@pytest.mark.parametrize("law", ["mulaw", "alaw"])
@pytest.mark.parametrize("model_rate", [22050, 48000])
def test_telephone_audio_is_the_same_however_it_is_cut_and_goes_on_after_a_flush(law, model_rate):
    samples = tone(300, 1, model_rate) + tone(6000, 1, model_rate)
    whole, converter = convert([samples], model_rate, 8000, law), Converter(model_rate, 8000, law, 1)
    for cuts in ([0, 3, 900], [5000]):
        assert converter.flush() == b""
        assert b"".join([*map(converter.push, np.split(samples, cuts)), converter.flush()]) == whole
    heard = play(whole_file(whole, "wav", 8000, law, 0), 8000)
    np.testing.assert_allclose(heard[50:-50], tone(300, 1, 8000)[50:-50], atol=0.02)
