import asyncio
import ctypes.util
import json
import os
import signal
import subprocess
import sys
import wave

import av
import numpy as np
import pytest

from streamtts.bench.wer import packed_word_error
from streamtts.cli import main
from tests.clients.scripted import scripted

SAY = [sys.executable, "-m", "streamtts", "say"]


def say(*args, **options):
    return subprocess.run([*SAY, *map(str, args)], capture_output=True, text=True, **options)


@pytest.fixture
def say_here(server, tmp_path, monkeypatch):
    """Through the shared server, without starting a Python."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return lambda *args: main(["say", "--url", server.url, *args])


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
    (tmp_path / "in.txt").write_text("Yes.\n\n" * 2 + "🎉 " * 200, "utf-8")
    with (tmp_path / "in.txt").open() as file:
        result = say("--file", "-", "-o", tmp_path / "out.wav", "--url", server.ws_url, stdin=file)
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
        (["--file", "out.wav"], "one of the inputs"),
        (["Hi.", "-o", "missing/out.wav"], "no folder"),
        (["Hi.", "-o", "out.webm"], ".mp3"),
        (["Hi.", "-o", "out.mp3", "--encoding", "mulaw"], "--encoding"),
        (["Hi.", "--subtitles", "out.txt"], ".srt or .vtt"),
        (["Hi.", "--logprobs", "out.wav"], "same file"),
        (["...", "-o", "out.m4a", "--subtitles", "out.srt"], "nothing"),
        (["Hi.", "--pronunciations", "SQL"], "WRITTEN=SPOKEN"),
        (["Hi.", "--dry-run"], "--url"),
    ],
)
def test_a_refusal_is_one_line_and_clobbers_nothing(say_here, capsys, tmp_path, args, complaint):
    (tmp_path / "out.wav").write_text("earlier")
    with pytest.raises(SystemExit, match="1"):
        say_here("-o", "out.wav", *args)
    [line] = capsys.readouterr().err.splitlines()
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


@pytest.mark.parametrize(("ending", "codec"), [("MP3", "mp3"), ("opus", "opus"), ("flac", "flac"), ("m4a", "aac")])
def test_the_ending_picks_the_format_and_the_file_knows_its_length(say_here, tmp_path, ending, codec):
    for name in (f"out.{ending}", "out.wav"):
        say_here("Come in.", "--seed", "1", "-o", name)
    with av.open(f"out.{ending}") as file, av.open("out.wav") as wav:
        assert file.streams.audio[0].codec_context.name.startswith(codec)
        assert file.duration == pytest.approx(wav.duration, abs=100_000)  # microseconds


def test_several_files_are_spoken_in_order_into_subtitles_alone(say_here, tmp_path):
    for name, text in {"a": "First", "b": "Second", "c": "Third"}.items():
        (tmp_path / name).write_text(text)
    say_here("--file", "c", "--file", "a", "b", "-o", "out.srt", "--subtitles", "out.vtt", "--logprobs", "codes")
    for name, start in [("out.srt", "1\n00:00:00,"), ("out.vtt", "WEBVTT\n\n00:00:00.")]:
        text = (tmp_path / name).read_text()
        assert text.startswith(start)
        assert [word for word in text.split() if word.istitle()] == ["Third", "First", "Second"]
    assert all(json.loads(line)["logprobs"] for line in (tmp_path / "codes").read_text().splitlines())


async def test_every_option_reaches_the_turn_and_a_pipe_is_spoken_as_it_arrives(tmp_path):
    options = {"description": "Calm", "language": "en", "speed": 3, "volume": 0.5, "sample_rate": 8000, "seed": 0}
    options |= {"encoding": "alaw", "temperature": 0, "top_k": 5, "top_p": 0.5}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    flags += ["--paced", "--pronunciations", "a=b=c", "--reference", "clip", "--reference-text", "Hi"]
    options |= {"paced": True, "pronunciations": {"a": "b=c"}, "reference": {"audio": "QUFB", "text": "Hi"}}
    (tmp_path / "clip").write_text("AAA")
    seen = []

    async def script(peer):
        seen.extend(await peer.until("text"))
        await peer.audio(1, b"AA")
        await peer.done(1)  # with standard input still open

    async with scripted(script) as url:
        command = [*SAY, "-o", "out.wav", "--url", url, *flags]
        process = await asyncio.create_subprocess_exec(*command, stdin=subprocess.PIPE, cwd=tmp_path)
        process.stdin.write(b"Once upon ")
        assert await process.wait() == 0
    assert seen[0].items() >= options.items()
    assert seen[1]["text"] == "Once upon "


@pytest.mark.skipif(sys.platform != "linux" or not ctypes.util.find_library("portaudio"), reason="needs ALSA")
def test_the_speakers_get_the_samples_that_the_file_does(server, tmp_path):
    alsa = tmp_path / "alsa.conf"
    alsa.write_text(f'pcm.default {{ type file file "{tmp_path}/heard" slave.pcm {{ type null }} }}')
    flags = ["Come in.", "--play", "-o", tmp_path / "out.pcm", "--url", server.url]
    result = say(*flags, env=os.environ | {"ALSA_CONFIG_PATH": str(alsa)})
    assert result.returncode == 0, result.stderr
    heard, written = (np.fromfile(tmp_path / name, "<i2") for name in ("heard", "out.pcm"))
    assert written.any()
    np.testing.assert_array_equal(heard[heard != 0], written[written != 0])


def test_a_dry_run_prints_the_segments_and_writes_nothing(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    text = "It costs $5.\n\nAsk **SQL**."
    main(["say", text, "--dry-run", "--pronunciations", "SQL=sequel", "-o", str(tmp_path / "out.wav")])
    assert capsys.readouterr().out.lower().splitlines() == ["it costs five dollars.", "ask sequel."]
    assert not any(tmp_path.iterdir())


def test_a_book_with_a_word_that_the_model_cannot_read_is_refused_before_it_loads(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("streamtts.launch.library.narrator", lambda config: pytest.fail("the model was loaded"))
    with pytest.raises(SystemExit, match="1"):
        main(["say", "It goes on. " * 200 + "Да, он.", "-o", str(tmp_path / "out.wav")])
    assert "Да" in capsys.readouterr().err
