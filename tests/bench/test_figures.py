import statistics

import pytest

from streamtts.bench.figures import Outcome, summarise, table_row
from streamtts.bench.load import plan
from streamtts.bench.prompts import Prompt, read_prompts, take
from streamtts.bench.sentences import SENTENCES
from streamtts.bench.wer import word_error
from streamtts.bench.workloads import Target

TARGET = Target(url="ws://127.0.0.1")


def outcome(sent_s, chunks, **fields):
    """`chunks` are pairs of arrival time and duration."""
    result = Outcome(0, sent_s, ended_s=chunks[-1][0] if chunks else sent_s, **fields)
    for now_s, duration_s in chunks:
        result.hear(now_s, duration_s)
    return result


def test_a_gap_is_the_time_that_a_player_with_no_buffer_stands_still():
    assert outcome(0, [(1, 0.25), (2, 0.5), (2.5, 1), (3, 1), (4.75, 1)]).gaps_s == [0.75, 0.25]
    assert outcome(0, [(1, 1), (1.5, 1), (3, 1)]).gaps_s == []


def test_figures_of_a_worked_example():
    outcomes = [
        outcome(0, [(0.1, 1), (1, 3)]),
        outcome(0.5, [(0.8, 1), (2, 1)], capped=True),
        outcome(1.5, [(1.7, 9)], error="internal"),
        outcome(1, [], error="overloaded"),
    ]
    figures = summarise(outcomes, clients=2, rate=None, paced=False, worker_cpu=0)
    assert (figures.first_audio_p50_ms, figures.first_audio_p95_ms) == pytest.approx((200, 300))
    assert (figures.rtf, figures.xrt) == pytest.approx(((1 / 4 + 1.5 / 2) / 2, 6 / 2))
    assert (figures.gaps, figures.streams_with_gaps, figures.longest_gap_ms) == pytest.approx((1, 1, 200))
    assert (figures.failures, figures.errors, figures.capped) == (2, {"internal": 1, "overloaded": 1}, 1)
    assert figures.peak_streams == 2
    assert summarise(outcomes, clients=2, rate=None, paced=True, worker_cpu=0).peak_streams == 3


def test_a_timed_run_counts_the_audio_and_the_waits_of_its_steady_stretch():
    outcomes = [
        outcome(0, [(0.9, 2), (2, 2)]),
        outcome(2, [(2.1, 1), (3.11, 2), (4, 3)]),
        outcome(4, [(4.1, 1), (6, 1)]),
    ]
    figures = summarise(outcomes, clients=1, rate=None, paced=False, worker_cpu=0, steady_s=(1, 5))
    assert (figures.first_audio_p95_ms, figures.xrt) == pytest.approx((100, (4 / 2 + 6 + 2 / 2) / 4))
    assert (figures.streams_with_gaps, figures.streams_with_long_gaps) == (2, 1)


def test_a_run_of_nothing_but_failures_claims_no_speed():
    figures = summarise([outcome(0, [], error="overloaded")], clients=1, rate=None, paced=False, worker_cpu=0)
    assert table_row(figures).split()[:9] == ["1", "-", "1", "1", "0", "-", "-", "-", "0.0"]


@pytest.mark.parametrize(("requests", "clients", "workers"), [(1, 1, 4), (3, 8, 2), (10, 5, 3), (1088, 256, 6)])
def test_a_plan_deals_each_request_once_and_leaves_no_client_idle(requests, clients, workers):
    shares = plan(TARGET, [Prompt("Hi.")] * requests, clients, workers, None, stagger_s=4)
    assert sorted(request.index for share in shares for request in share.requests) == list(range(requests))
    assert all(0 < len(share.starts_s) <= len(share.requests) for share in shares)
    used = min(clients, requests)
    assert sorted(start for share in shares for start in share.starts_s) == [4 * n / used for n in range(used)]


def test_poisson_arrivals_have_the_asked_rate_and_exponential_spacing():
    shares = plan(TARGET, [Prompt("Hi.")] * 5000, 8, 2, rate=20, stagger_s=0)
    dues = sorted(request.due_s for share in shares for request in share.requests)
    spaces = [later - earlier for earlier, later in zip([0, *dues], dues)]
    assert (statistics.fmean(spaces), statistics.stdev(spaces)) == pytest.approx((0.05, 0.05), rel=0.06)


def test_prompts_come_from_a_text_file_as_people_save_it(tmp_path):
    path = tmp_path / "lines.txt"
    path.write_bytes("One | two.\r\n\r\nCafé.\r\n".encode("utf-16"))
    assert [prompt.text for prompt in take(read_prompts(path), 2, 3)] == [
        "One | two. Café. One | two.",
        "Café. One | two. Café.",
    ]


def test_a_seed_tts_list_names_its_clips_and_its_bad_lines(tmp_path):
    path, clip = tmp_path / "meta.lst", tmp_path / "a.wav"
    clip.touch()
    path.write_text("x|Said.|a.wav|Say this.\ny|Said.|a.wav|And this.|truth.wav\n")
    assert read_prompts(path) == [Prompt("Say this.", str(clip), "Said."), Prompt("And this.", str(clip), "Said.")]
    for line, complaint in [("x|Said.|b.wav|Hi.", "line 2: there is no clip"), ("just text", "line 2: expected")]:
        path.write_text("\n" + line)
        with pytest.raises(ValueError, match=complaint):
            read_prompts(path)


def test_the_sentences_have_the_lengths_that_the_published_figures_assume():
    assert len(set(SENTENCES)) >= 64
    assert statistics.fmean(map(len, SENTENCES)) == pytest.approx(69, abs=0.1)


def test_word_error_ignores_case_and_punctuation_only():
    assert word_error(["Don't go, my well-read friend!"], ["dont go my well read Friend"]) == 0
    assert word_error(["one two three", "four five"], ["one too three", ""]) == 3 / 5
