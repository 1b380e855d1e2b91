"""The named workloads, protocols and formats, against a server that can clone."""

import asyncio
import base64
import io
import json
import wave

import numpy as np
import pytest

from streamtts.bench.figures import Outcome
from streamtts.bench.load import measure, plan, plan_timed
from streamtts.bench.playback import find_audible
from streamtts.bench.prompts import Prompt, take
from streamtts.bench.workloads import FORMATS, WORKLOADS, Target, Workload, stored_voices
from streamtts.cli import main
from streamtts.session.turn import Turn
from streamtts_client import Voices
from tests.clients.scripted import scripted
from tests.fake import RATE, fake_server
from tests.server.wire import PATIENT

SECONDS, SILENT_S = 1.0, 0.3


def late_tone(request):
    seconds = np.arange(int(SECONDS * RATE)) / RATE
    return (0.25 * np.sin(2 * np.pi * 200 * seconds) * (seconds >= SILENT_S)).astype("f")


@pytest.fixture(scope="module")
def url():
    with fake_server(render=late_tone, trim_silence=False, timeouts=PATIENT) as server:
        server.release_clock()
        yield server.url


@pytest.mark.parametrize(
    ("protocol", "format"),
    [
        ("native", "alaw"),
        ("cartesia", "pcm"),
        *(("elevenlabs", format) for format in FORMATS["elevenlabs"]),
        *(("openai", format) for format in FORMATS["openai"]),
    ],
)
def test_a_reply_has_the_same_length_in_every_protocol_and_format(url, protocol, format):
    target = Target(url=url, protocol=protocol, format=format, keep_audio=True)
    figures, outcomes = measure(plan(target, [Prompt("Hi.")] * 2, 1, 1, None, 0), None)
    assert figures.errors == {}
    for outcome in outcomes:
        assert outcome.audio_s == pytest.approx(SECONDS, abs=0.1)
        assert len(outcome.audio) / 2 / outcome.sample_rate == pytest.approx(SECONDS, abs=0.1)
        assert outcome.sent_s < outcome.first_audio_s <= outcome.ended_s
        assert outcome.audible_s - outcome.first_audio_s >= SILENT_S - 0.03
        assert outcome.audible_s - outcome.first_audio_s <= SILENT_S + 0.08 + sum(outcome.gaps_s)


@pytest.mark.parametrize("protocol", ["cartesia", "openai", "elevenlabs"])
def test_a_refusal_is_counted_by_its_code(url, protocol):
    target = Target(url=url, protocol=protocol, voices=("nobody",))
    assert measure(plan(target, [Prompt("Hi.")], 1, 1, None, 0), None)[0].errors == {"unknown_voice": 1}


def test_several_workloads_run_in_one_command_and_leave_no_voice_behind(url, tmp_path):
    main(["bench", f"--url={url}", "--workload=mp3:2:1.5,clone:1:1.5", f"--json={tmp_path}/figures.json"])
    runs = json.loads((tmp_path / "figures.json").read_text())["runs"]
    assert [(run["workload"], run["clients"], run["failures"]) for run in runs] == [("mp3", 2, 0), ("clone", 1, 0)]
    assert [voice.name for voice in asyncio.run(Voices(url).list())] == ["default", "fast", "slow"]


@pytest.mark.parametrize("workload", ["call", "uneven"])
def test_a_call_is_timed_from_its_first_token_and_from_the_word_after_its_first_line(url, workload):
    prompts = take([Prompt("We are four words.")], 1, 2)
    with stored_voices(Target(url=url, **WORKLOADS[workload].settings), 2, 3) as target:
        figures, (outcome,) = measure(plan_timed(target, prompts, 1, 1, Workload({}, spread_s=0, end_s=1)), None)
    assert (outcome.error, outcome.sample_rate) == (None, 8000)
    assert outcome.first_token_s + 4 * 0.019 < outcome.sent_s < outcome.first_audio_s
    assert figures.first_audio_p50_ms + 4 * 19 < figures.from_token_p50_ms < figures.audible_p50_ms


async def test_each_clone_has_a_new_clip_of_a_new_length():
    clips = []

    async def script(peer):
        for _ in range(5):
            start = (await peer.until("start"))[-1]
            clips.append(base64.b64decode(start["reference"]["audio"]))
            await peer.audio(start["id"], bytes(2))
            await peer.done(start["id"])
        await peer.socket.close()

    async with scripted(script) as url:
        shares = plan_timed(Target(url=url, clones=True), [Prompt("Hi.")], 1, 1, Workload({}, spread_s=0, end_s=300))
        await asyncio.to_thread(measure, shares, None)
    seconds = {wave.Wave_read(io.BytesIO(clip)).getnframes() / 24000 for clip in clips}
    assert len(seconds) == 5
    assert 3 <= min(seconds) < max(seconds) <= 7


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--workload voice", "KIND:CLIENTS"),
        ("--workload call:1:6", "from 14.3"),
        ("--workload voice:1 --clients 2", "leave out"),
        ("--workload call:1 --protocol openai --format pcm", "need a socket"),
        ("--format mp3", "native protocol has no mp3"),
    ],
)
def test_flags_that_make_no_sense_together_are_refused(flags, complaint, capsys):
    with pytest.raises(SystemExit):
        main(["bench", "--url=ws://127.0.0.1:0", *flags.split()])
    assert complaint in capsys.readouterr().err


def test_callers_who_cut_in_and_books_in_the_background_run_together_with_a_row_each(monkeypatch, tmp_path):
    cancels = []
    # Replies so long that the LLM is still writing them when the listener cuts in.
    for name in ("barge", "book"):
        monkeypatch.setitem(WORKLOADS, name, WORKLOADS[name]._replace(lines=100, spread_s=0, settled_s=0, end_s=2))
    monkeypatch.setattr(Turn, "cancel", lambda turn, cancel=Turn.cancel: cancels.append(cancel(turn)))
    with fake_server(timeouts=PATIENT) as server:
        server.release_clock()
        flags = ["--workload", "barge:2+book:1", "--voice", "default", "--workers", "1", "--json", str(tmp_path / "a")]
        main(["bench", "--url", server.url, *flags])
    barge, book = json.loads((tmp_path / "a").read_text())["runs"]
    assert [(run["workload"], run["failures"]) for run in (barge, book)] == [("barge", 0), ("book", 0)]
    assert len(cancels) >= 2 and barge["audio_s"] > 0
    assert {request.is_background for request in server.model.requests} == {True, False} and book["audio_s"] > 0


def test_a_book_that_is_kept_waiting_has_not_timed_out(monkeypatch, tmp_path):
    monkeypatch.setitem(WORKLOADS, "book", WORKLOADS["book"]._replace(lines=2, spread_s=0, settled_s=0, end_s=2))
    with fake_server(timeouts=PATIENT) as server:
        server.release_clock()
        flags = ["--workload", "book:1", "--voice", "default", "--workers", "1", "--json", str(tmp_path / "a")]
        main(["bench", "--url", server.url, "--timeout", "0.001", *flags])
    (book,) = json.loads((tmp_path / "a").read_text())["runs"]
    assert book["audio_s"] > 0 and not book["errors"]


def test_a_book_that_is_cut_off_within_a_sample_is_still_heard():
    book = Outcome(0, 0.0, sample_rate=RATE, audio=(late_tone(None) * 32767).astype("<i2").tobytes()[:-1])
    book.hear(2.0, SECONDS)
    find_audible(book, "pcm")
    assert book.audible_s == pytest.approx(2.0 + SILENT_S, abs=0.02)
