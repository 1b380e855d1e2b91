import errno
import os
import random
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from streamtts.link.errors import SpeechError
from streamtts.session.voices.store import VoiceStore
from tests.recordings import mangle, pitch_hz, play

# Stops for good at a given line of the store's code, so that the test can kill it exactly there.
DOOMED_WRITER = """
import pathlib, signal, sys
from streamtts.session.voices import store

lines_left = int(sys.argv[2])

def trace(frame, event, _):
    global lines_left
    if frame.f_code.co_name == "write" and frame.f_code.co_filename == store.__file__:
        lines_left -= event == "line"
        if lines_left < 0:
            print("stopped", flush=True)
            signal.pause()
        return trace

sys.settrace(trace)
store.VoiceStore(pathlib.Path(sys.argv[1]), 9).write("desk", b"new" * 99999, "new")
"""


@pytest.fixture
def store(tmp_path):
    return VoiceStore(tmp_path / "data" / "voices", max_voices=3)


def refusal(call, *args):
    with pytest.raises(SpeechError) as caught:
        call(*args)
    return caught.value


def test_a_voice_is_written_replaced_and_deleted(store):
    store.write("desk", b"one", "First.")
    store.write("Hall_2.b", b"two", "")
    assert store.names() == ["Hall_2.b", "desk"]
    store.write("desk", b"three", "Again.")
    assert store.read("desk") == (b"three", "Again.")
    store.delete("desk")
    assert store.names() == ["Hall_2.b"]
    assert refusal(store.read, "desk").code == refusal(store.delete, "desk").code == "unknown_voice"


def test_nothing_is_created_before_the_first_write(store, tmp_path):
    assert store.names() == []
    assert "desk" not in store
    refusal(store.read, "desk")
    refusal(store.delete, "desk")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["", ".", "..", "../out", "{}/out", "a/b", "..\\out", ".lock", "a\0", "a\n", "a" * 65])
def test_a_name_cannot_reach_outside_the_directory(store, tmp_path, name):
    store.write("desk", b"one", "")
    for neighbours in (tmp_path, tmp_path / "data"):
        VoiceStore(neighbours, 1).write("out", b"private", "")
    name, before = name.format(tmp_path), sorted(tmp_path.rglob("*"))
    assert refusal(store.write, name, b"x", "").code == refusal(store.read, name).code == "invalid_request"
    assert refusal(store.delete, name).code == "unknown_voice"
    assert sorted(tmp_path.rglob("*")) == before


def test_racing_writers_stay_within_the_limit_and_may_still_replace(store, tmp_path):
    def write(number):
        try:
            VoiceStore(tmp_path / "data" / "voices", 3).write(f"v{number}", bytes([number]) * 99999, "")
        except SpeechError as error:
            return error.message

    with ThreadPoolExecutor(12) as pool:
        assert sum("limits.voices" in (message or "") for message in pool.map(write, range(12))) == 9
    for name in store.names():
        assert store.read(name)[0] == bytes([int(name[1:])]) * 99999
        store.write(name, b"again", "")
    assert len(store.names()) == 3


def test_a_kill_at_any_line_of_a_write_leaves_the_old_voice_or_the_new(store, tmp_path):
    store.write("hall", b"kept", "kept")
    survivors = set()
    for line in range(99):
        # This write also shows that the killed writer left no lock behind.
        store.write("desk", b"old", "old")
        command = [sys.executable, "-c", DOOMED_WRITER, tmp_path / "data" / "voices", str(line)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            if not writer.stdout.readline():
                break
            writer.kill()
        assert writer.returncode == -signal.SIGKILL
        assert store.names() == ["desk", "hall"]
        assert store.read("hall") == (b"kept", "kept")
        survivors.add(store.read("desk"))
    assert survivors == {(b"old", "old"), (b"new" * 99999, "new")}
    assert store.read("desk")[1] == "new", "another process's write is seen at once"
    assert sorted(os.listdir(tmp_path / "data" / "voices")) == [".lock", "desk.voice", "hall.voice"]


def test_the_file_is_synced_before_it_takes_its_name_and_the_directories_after(store, tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, "desk" in store)))
    store.write("desk", b"one", "")
    file = tmp_path / "data" / "voices" / "desk.voice"
    assert synced == [(file.stat().st_ino, False), *((path.stat().st_ino, True) for path in file.parents[:3])]


def test_a_full_disk_is_named_and_loses_nothing(store, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    store.write("desk", b"old", "")
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in refusal(store.write, "desk", b"new", "").message
    assert store.read("desk") == (b"old", "")


def test_a_voice_stored_in_format_1_still_opens():
    audio, text = VoiceStore(Path(__file__).parent / "format-1", 1).read("desk")
    assert text == "Café’s open.\n好的。"
    assert pitch_hz(play(audio, 8000), 8000) == 210


def test_a_newer_format_is_named_and_left_alone(tmp_path):
    with zipfile.ZipFile(tmp_path / "desk.voice", "w") as archive:
        archive.writestr("voice.json", '{"format": 2, "clips": []}')
    store = VoiceStore(tmp_path, 1)
    assert "format 2" in refusal(store.read, "desk").message
    assert store.names() == ["desk"]


def test_a_damaged_file_is_reported_and_never_read_as_another_voice(tmp_path):
    store, rng = VoiceStore(tmp_path, 1), random.Random(0)
    store.write("desk", b"audio" * 20, "Text.")
    whole = (tmp_path / "desk.voice").read_bytes()
    for _ in range(300):
        (tmp_path / "desk.voice").write_bytes(mangle(whole, rng))
        try:
            assert store.read("desk") == (b"audio" * 20, "Text.")
        except SpeechError as error:
            assert "upload it again" in error.message
