"""Long jobs of `streamtts say`: books, data sets and scripts."""

import json
import math
import signal
import subprocess
import sys
import threading
import wave

import av
import numpy as np
import pyloudnorm
import pytest

from streamtts.cli import main
from streamtts.cli.say import jobs
from streamtts.cli.say.progress import Progress
from tests.documents.books import COVER, write_epub
from tests.fake import RATE, SECONDS_PER_CHAR, fake_server, tone

CHAPTERS = {f"{n}.xhtml": f"<h1>Day {n}</h1><p>We sailed for {n} hours.</p>" for n in range(1, 4)}


@pytest.fixture
def fake(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with fake_server() as server:
        yield server


def say(server, *args):
    """Returns the texts that the model was asked for."""
    server.model.requests.clear()
    main(["say", "--url", server.url, *map(str, args)])
    return sorted(request.text for request in server.model.requests)


def write_lines(path, *lines):
    path.write_text("".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines))
    return path


def manifest(folder):
    return [json.loads(line) for line in (folder / "manifest.jsonl").read_text().splitlines()]


def samples(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(-1), "<i2") / 32768


def test_an_m4b_has_the_chapters_title_and_cover(fake, tmp_path):
    say(fake, "--file", write_epub(tmp_path / "a.epub", CHAPTERS), "-o", "a.m4b", "--subtitles", "a.vtt")
    with av.open("a.m4b") as book:
        assert (book.metadata["title"], book.metadata["artist"]) == ("Tides & Ferries", "Anonymous")
        assert bytes(next(book.demux(video=0))) == COVER
        chapters = book.chapters()
    assert [chapter["metadata"]["title"] for chapter in chapters] == ["Day 1", "Day 2", "Day 3"]
    cues = [cue for cue in (tmp_path / "a.vtt").read_text().split("\n\n") if "Day" in cue]
    starts_s = [float(chapter["start"] * chapter["time_base"]) for chapter in chapters]
    assert starts_s == pytest.approx([float(cue[6:12]) for cue in cues], abs=0.1)
    assert {path.name for path in tmp_path.iterdir()} == {"a.epub", "a.m4b", "a.vtt"}


def test_a_folder_gets_a_file_for_each_chapter(fake, tmp_path):
    say(fake, "--file", write_epub(tmp_path / "a.epub", CHAPTERS), "-o", "out/", "--format", "flac")
    names = [f"0000{n}-day-{n}.flac" for n in range(1, 4)]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [*names, "manifest.jsonl"]
    assert [entry["file"] for entry in manifest(tmp_path / "out")] == names


def test_a_data_set_is_made_once_and_only_a_changed_or_missing_line_again(fake, tmp_path):
    lines = [{"text": "One.", "file": "a/one"}, {"text": "Two.", "voice": "slow"}, {"text": "Three.", "seed": 5}]
    run = lambda *more: say(fake, "--file", write_lines(tmp_path / "a.jsonl", *lines), "-o", "out/", *more)  # noqa: E731
    assert run() == ["One.", "Three.", "Two."]
    entries = manifest(tmp_path / "out")
    assert [(x["file"], x["text"], x["voice"]) for x in entries] == [
        ("a/one.wav", "One.", "default"),
        ("00002.wav", "Two.", "slow"),
        ("00003.wav", "Three.", "default"),
    ]
    assert entries[2]["seed"] == 5
    assert [x["seconds"] for x in entries] == [len(samples(tmp_path / "out" / x["file"])) / RATE for x in entries]
    assert run() == []
    lines[1]["text"] = "Too."
    (tmp_path / "out/a/one.wav").unlink()
    assert run() == ["One.", "Too."]
    assert [entry["text"] for entry in manifest(tmp_path / "out")] == ["One.", "Too.", "Three."]
    assert run("--speed", 2) == ["One.", "Three.", "Too."]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"text": "Cut', "malformed"),
        ({"voice": "slow"}, "`text`"),
        ({"text": "Hi.", "voice": "nobody"}, "voice"),
        ({"text": "Hi.", "speed": 99}, "speed"),
        ({"text": "..."}, "nothing"),
        ({"text": "Hi.", "reference": "none.wav"}, "No such file"),
        ({"text": "Hi.", "file": "../outside.wav"}, "within the folder"),
        ({"text": "Hi.", "file": "First.wav"}, "same `file`"),
        ({"text": "Hi.", "file": "x" * 300}, "too long"),
        ({"text": "Hi.", "file": "manifest.jsonl/inside"}, "both a file and a folder"),
    ],
)
def test_a_bad_line_is_reported_and_loses_no_other(fake, tmp_path, capsys, line, cause):
    path = write_lines(tmp_path / "a.jsonl", {"text": "One.", "file": "first"}, line, {"text": "Three."})
    with pytest.raises(SystemExit) as stopped:
        say(fake, "--file", path, "-o", "out/")
    assert stopped.value.code == 1 and "1 of 3 parts failed" in (errors := capsys.readouterr().err)
    assert cause in errors.partition("a.jsonl, line 2: ")[2].splitlines()[0]
    assert [entry["text"] for entry in manifest(tmp_path / "out")] == ["One.", "Three."]
    assert {path.name for path in tmp_path.iterdir()} == {"a.jsonl", "out"}


def test_a_script_is_joined_in_order_with_each_line_in_its_voice(fake, tmp_path):
    lines = [{"text": "A long first line.", "voice": "fast"}, {"text": "No.", "voice": "slow"}] * 2
    say(fake, "--file", write_lines(tmp_path / "a.jsonl", *lines), "-o", "all.wav", "--seed", 1)
    alone = []
    for line in lines:
        say(fake, line["text"], "--voice", line["voice"], "-o", "one.wav", "--seed", 1)
        alone.append(samples(tmp_path / "one.wav"))
    joined, wanted = samples(tmp_path / "all.wav"), np.concatenate(alone)
    assert len(joined) > len(wanted)
    np.testing.assert_array_equal(joined[joined != 0], wanted[wanted != 0])


def test_a_long_chapter_is_made_in_parts_and_stays_one_chapter(fake, tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "PART_CHARS", 20)
    (tmp_path / "a.md").write_text("# One\n" + "".join(f"This is paragraph {n}.\n\n" for n in range(5)) + "# Two\nEnd.")
    assert sum("paragraph" in text for text in say(fake, "--file", "a.md", "-o", "a.m4b")) == 5
    with av.open("a.m4b") as book:
        assert [chapter["metadata"]["title"] for chapter in book.chapters()] == ["One", "Two"]


@pytest.mark.parametrize(
    ("stop", "output"), [(signal.SIGKILL, "a.wav"), (signal.SIGHUP, "a.wav"), (signal.SIGKILL, "out/")]
)
def test_an_interrupted_job_goes_on_from_its_last_whole_part(tmp_path, stop, output):
    reached, stopped = threading.Event(), threading.Event()

    def render(request):
        if request.text == "Line 3." and not stopped.is_set():
            reached.set()
            stopped.wait(60)
        return tone(request)

    write_lines(tmp_path / "a.jsonl", *({"text": f"Line {n}."} for n in range(5)))
    with fake_server(render=render, limits={"turns": 1}) as server:
        command = [
            sys.executable,
            "-m",
            "streamtts",
            "say",
            "--url",
            server.url,
            "--file",
            "a.jsonl",
            "--seed",
            "1",
            "-o",
        ]
        with subprocess.Popen([*command, output], cwd=tmp_path) as process:
            assert reached.wait(60)
            process.send_signal(stop)
            server.model.allow(0)
            stopped.set()
        server.model.allow(math.inf)
        assert process.returncode and not (tmp_path / "a.wav").exists() and not list(tmp_path.glob(".*"))
        server.model.requests.clear()
        subprocess.run([*command, output], cwd=tmp_path, check=True)
        assert [request.text for request in server.model.requests] == ["Line 3.", "Line 4."]
        subprocess.run([*command, f"clean-{output}"], cwd=tmp_path, check=True)
    assert not list(tmp_path.rglob("*streamtts-parts"))
    if output == "a.wav":
        assert (tmp_path / "a.wav").read_bytes() == (tmp_path / "clean-a.wav").read_bytes()
    else:
        assert manifest(tmp_path / "out") == manifest(tmp_path / "clean-out")


@pytest.mark.parametrize("lufs", [-30, -16])
def test_loudness_is_reached_and_jumps_are_evened(fake, tmp_path, lufs):
    fake.model.render = lambda request: tone(request) * (0.2 if "soft" in request.text else 0.45)
    sentences = [
        f"This is a {kind} sentence, and it goes on for long enough to be measured by any meter."
        for kind in ("loud", "soft")
    ]
    say(fake, "\n\n".join(sentences * 2), "-o", "a.wav", "--loudness", lufs)
    audio, measure = samples(tmp_path / "a.wav"), pyloudnorm.Meter(RATE).integrated_loudness
    each = [measure(quarter) for quarter in np.array_split(audio, 4)]
    assert measure(audio) == pytest.approx(lufs, abs=0.5)
    assert max(each) - min(each) < 2  # the model's are 7 dB apart
    assert len(audio) > 4 * len(sentences[0]) * SECONDS_PER_CHAR * RATE


def test_the_estimate_is_steady_although_progress_comes_in_waves():
    now_s = 0.0
    with Progress(10_000) as progress:
        progress._time, progress.start_t = lambda: now_s, 0.0
        for now_s in range(1, 101):  # 100 characters a second, of which most are counted every fifth second
            progress.advance(20 if now_s % 5 else 420)
            if now_s >= 10:
                assert progress.format_dict["left"] == progress.format_interval(100 - now_s)
