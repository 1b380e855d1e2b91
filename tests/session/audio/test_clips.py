import random
import resource
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest

from streamtts.link.errors import SpeechError
from streamtts.session.audio import clips
from streamtts.session.audio.clips import read_clip
from tests.recordings import hum, mangle, pitch_hz, record, similarity


def read(data, max_s=30):
    return read_clip(data, 16000, max_s)


def refusal(data, max_s=30):
    with pytest.raises(SpeechError) as caught:
        read(data, max_s)
    assert caught.value.code == "bad_reference"
    return caught.value.message


@pytest.mark.parametrize(
    ("kind", "rate", "layout"),
    [
        ("wav", 48000, "stereo"),
        ("wav", 192000, "5.1"),
        ("wav", 12345, "hexadecagonal"),
        ("wav-8", 11025, "mono"),
        ("wav-24", 96000, "stereo"),
        ("wav-float", 44100, "stereo"),
        ("wav-mulaw", 8000, "mono"),
        ("flac", 44100, "7.1"),
        ("mp3", 44100, "stereo"),
        ("mp3", 22050, "mono"),
        ("ogg", 48000, "mono"),
        ("ogg", 48000, "7.1"),
        ("webm", 48000, "stereo"),
        ("m4a", 48000, "mono"),
        ("m4a-alac", 44100, "stereo"),
        ("mp4-fragments", 48000, "stereo"),
        ("aac", 44100, "stereo"),
        ("aiff", 44100, "stereo"),
        ("caf", 44100, "mono"),
        ("caf-alac", 48000, "stereo"),
    ],
)
def test_one_recording_is_the_same_clip_in_any_format_rate_and_channel_count(kind, rate, layout):
    clip, original = read(record(None, kind, rate, layout)), hum(rate=16000)
    assert clip.samples.dtype == np.float32
    assert clip.seconds == pytest.approx(1.5, abs=0.04)
    assert similarity(clip.samples, original) > 0.99
    assert clip.samples.std() == pytest.approx(original.std(), rel=0.15)
    assert clip.warnings == []


@pytest.mark.parametrize("kind", ["wav", "mp3"])
def test_speech_in_only_the_second_channel_is_kept(kind):
    clip = read(record(np.stack([0 * hum(), hum()], axis=1), kind, layout="stereo"))
    assert similarity(clip.samples, hum(rate=16000)) > 0.99


@pytest.mark.parametrize("kind", ["wav", "flac"])
def test_a_tag_in_latin_1_does_not_matter(kind):
    data = record(kind=kind, title="Andre's voice")
    assert b"Andre" in data
    assert read(data.replace(b"Andre", "André".encode("latin-1"))).seconds == pytest.approx(1.5)


def test_a_wav_of_unknown_length_is_read_to_its_end():
    data = bytearray(record())
    size_at = data.index(b"data") + 4
    data[4:8] = data[size_at : size_at + 4] = b"\xff" * 4
    assert read(bytes(data)).seconds == pytest.approx(1.5)


@pytest.mark.parametrize("peak_db", [-30, -45, -55])
def test_a_quiet_clip_is_brought_up_to_a_speaking_level(peak_db):
    clip = read(record(hum() / hum().max() * 10 ** (peak_db / 20)))
    assert 0.15 < clip.samples.max() < 1
    assert clip.warnings == []


def test_a_quiet_clip_that_a_click_keeps_from_being_levelled_gets_a_warning():
    samples = hum() / 100
    samples[5000:5010] = 0.9
    clip = read(record(samples))
    assert np.abs(clip.samples).max() <= 1
    assert "quiet" in clip.warnings[0]


def test_floats_beyond_full_scale_are_brought_down():
    assert np.abs(read(record(hum() * 32768, "wav-float")).samples).max() == pytest.approx(1)


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3", "webm"])
@pytest.mark.parametrize("seconds", [1.1, 1.33, 1.5])
def test_a_clip_cut_mid_speech_gets_a_warning_and_a_pause_to_end_on(kind, seconds):
    clip = read(record(hum(seconds=seconds, pause_s=0), kind))
    assert "mid-speech" in clip.warnings[0]
    assert not clip.samples[-3200:].any()


@pytest.mark.parametrize("samples", [0 * hum(), 0 * hum() + 0.3, hum() / 20000, np.eye(1, 36000, 900)[0]])
def test_silence_is_refused_even_with_an_offset_or_a_click(samples):
    assert "silent" in refusal(record(samples, "wav-float"))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30])
def test_samples_that_are_not_sound_are_refused(value):
    samples = hum()
    samples[777] = value
    assert "not finite" in refusal(record(samples, "wav-float"))


@pytest.mark.parametrize("data", [b"", b"RIFF", b"plain text\n" * 99, record(kind="au")], ids=len)
def test_anything_but_the_listed_formats_is_refused(data):
    assert "not readable as WAV, FLAC, MP3" in refusal(data)


def test_a_clip_too_short_or_at_an_absurd_rate_is_refused():
    assert "at least 0.5 s" in refusal(record(hum()[:2400]))
    assert "rate of 100 Hz" in refusal(record(hum(), rate=100))


def test_a_playlist_opens_neither_a_url_nor_a_path(tmp_path, monkeypatch):
    (tmp_path / "private.wav").write_bytes(record())
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for target in ["private.wav", f"http://127.0.0.1:{listener.getsockname()[1]}/private.wav"]:
            assert "not readable" in refusal(f"ffconcat version 1.0\nfile '{target}'\n".encode())
            hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{target}\n#EXT-X-ENDLIST\n"
            assert "not readable" in refusal(hls.encode())
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_decoding_stops_at_the_length_limit(monkeypatch):
    assert read(record(hum(seconds=2), "flac"), max_s=2).seconds == pytest.approx(2)
    for kind in ("m4a", "aac", "mp4-fragments"):
        assert 2 < read(record(hum(seconds=2), kind), max_s=2).seconds < 2.1
    decoded = []
    monkeypatch.setattr(clips, "_mixed", lambda frame: decoded.append(frame.samples) or np.zeros(frame.samples))
    assert "limit of 2 s" in refusal(record(np.zeros(8000 * 120), "flac", 8000), max_s=2)
    assert 8000 < sum(decoded) <= 18000


def test_a_file_in_tiny_blocks_is_read_while_that_is_cheap_and_refused_when_it_is_not(monkeypatch):
    data = record(kind="flac", frame_size="16")
    assert read(data).seconds == pytest.approx(1.5)
    # A clock by which each packet takes 10 ms.
    decoded = []
    monkeypatch.setattr(clips, "_mixed", lambda frame: decoded.append(frame) or np.zeros(frame.samples))
    monkeypatch.setattr(clips.time, "thread_time", lambda: len(decoded) / 100)
    assert "too long to decode" in refusal(data)
    assert len(decoded) == 201


def test_an_mp4_that_declares_millions_of_packets_is_refused_without_indexing_them():
    data, count = bytearray(record(kind="m4a")), (80_000_000).to_bytes(4)
    for table, offset, value in [(b"stsz", 8, b"\0\0\0\1" + count), (b"stts", 12, count), (b"stsc", 16, count)]:
        start = data.index(table) + offset
        data[start : start + len(value)] = value
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    refusal(bytes(data))
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 500


def test_an_abandoned_clip_is_decoded_no_further(monkeypatch):
    abandoned, decoded = threading.Event(), []
    monkeypatch.setattr(clips, "_mixed", lambda frame: decoded.append(abandoned.set()) or np.zeros(frame.samples))
    for _ in ("part way", "before it is opened"):
        with pytest.raises(SpeechError, match="no longer wanted"):
            read_clip(record(kind="mp3"), 16000, 30, abandoned)
        assert len(decoded) == 1


@pytest.mark.parametrize("kind", ["wav", "wav-float", "flac", "mp3", "ogg", "webm", "m4a", "aac", "aiff", "caf"])
def test_a_damaged_file_gives_a_usable_clip_or_a_refusal(kind):
    rng, data, outcomes = random.Random(kind), record(kind=kind), set()
    for _ in range(80):
        try:
            assert np.abs(read(mangle(data, rng)).samples).max() <= 1.0001
            outcomes.add("clip")
        except SpeechError as error:
            outcomes.add(error.code)
    assert outcomes == {"clip", "bad_reference"}


def test_pyav_is_not_imported_until_it_is_needed():
    modules = "streamtts.session.audio.stream, streamtts.session.audio.containers, streamtts.session.voices.library"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'av' not in sys.modules"], check=True)


@pytest.mark.parametrize("right", [-1, 0, 1])
def test_channels_that_cancel_are_not_silence(right):
    stereo = record(np.stack([hum(), right * hum()], axis=1), layout="stereo")
    assert pitch_hz(clips.read_clip(stereo, 24000, 60).samples, 24000) == pytest.approx(180, abs=5)
