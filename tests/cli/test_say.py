import asyncio
import signal
import subprocess
import sys
import wave

import numpy as np
import pytest

from streamtts.bench.wer import packed_word_error
from tests.clients.scripted import scripted

SAY = [sys.executable, "-m", "streamtts", "say"]


def say(*args, **options):
    return subprocess.run([*SAY, *map(str, args)], capture_output=True, text=True, **options)


def test_a_file_as_people_save_it_is_spoken_in_process_with_true_sizes(tmp_path):
    text = "“I don’t think that the train will be late\r\nagain today,” she said.\r\n"
    (tmp_path / "in.txt").write_bytes(text.encode("windows-1252"))
    result = say("--file", "in.txt", "-o", "out.wav", "--sample-rate", 16_000, "--seed", 1, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    data = (tmp_path / "out.wav").read_bytes()
    with wave.open(str(tmp_path / "out.wav")) as file:
        assert (int.from_bytes(data[4:8], "little"), 2 * file.getnframes()) == (len(data) - 8, len(data) - 44)
        assert packed_word_error([text], [np.frombuffer(file.readframes(-1), "<i2")], file.getframerate()) < 0.2


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_standard_output_is_written_to_even_when_it_is_a_file(server, tmp_path, name):
    with (tmp_path / "log").open("ab+") as log:
        log.write(b"earlier "), log.flush()
        subprocess.run([*SAY, "Yes.", "-o", name, "--url", server.ws_url], stdout=log, cwd=tmp_path, check=True)
        log.seek(0)
        assert log.read().startswith(b"earlier RIFF")
    assert [path.name for path in tmp_path.iterdir()] == ["log"]


def test_long_text_through_a_server_shows_progress(server, tmp_path):
    result = say("--file", "-", "-o", tmp_path / "out.wav", "--url", server.ws_url, input="Yes.\n\n" * 2 + "🎉 " * 200)
    assert result.returncode == 0, result.stderr
    assert "100%" in result.stderr
    assert (tmp_path / "out.wav").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["Hi.", "--voice", "nobody"], "voice"),
        (["..."], "nothing"),
        ([" "], "no text"),
        (["Hi.", "--speed", "nan"], "speed"),
        (["Hi.", "--model", "nano"], "--url"),
        (["--file", "missing.txt"], "missing.txt"),
        (["--file", "out.wav"], "it is the text file"),
        (["Hi.", "-o", "missing/out.wav"], "no folder"),
        (["Hi.", "-o", "out.mp3"], "WAV only"),
    ],
)
def test_a_refusal_is_one_line_and_clobbers_nothing(server, tmp_path, args, complaint):
    (tmp_path / "out.wav").write_text("earlier")
    result = say("-o", "out.wav", "--url", server.url, *args, cwd=tmp_path)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert complaint in line
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"out.wav": "earlier"}


@pytest.mark.parametrize("interruption", [None, signal.SIGINT, signal.SIGTERM])
async def test_a_lost_server_or_a_signal_leaves_no_half_written_file(tmp_path, interruption):
    async def script(peer):
        await peer.audio(await peer.start(), bytes(1000))
        while not any(tmp_path.iterdir()):
            await asyncio.sleep(0.01)
        process.send_signal(interruption) if interruption else await peer.socket.close()

    async with scripted(script) as url:
        command = [*SAY, "Hi.", "-o", tmp_path / "out.wav", "--url", url]
        process = await asyncio.create_subprocess_exec(*command, stderr=subprocess.PIPE)
        _, complaint = await process.communicate()
    assert process.returncode != 0
    assert b"Traceback" not in complaint
    assert not any(tmp_path.iterdir())
