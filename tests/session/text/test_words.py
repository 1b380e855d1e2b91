import random
from itertools import pairwise

import pytest

from streamtts.link.speech import ModelInfo
from streamtts.session.text.segmenter import Segmenter
from streamtts.session.text.words import AttentionTimer, WordTimer

LETTERS = ModelInfo(name="letters", sample_rate=22050, features=frozenset(), max_segment_chars=200, letters_only=True)
SENTENCE = "Your order left the depot this morning and should arrive soon."


def pieces(text):
    segmenter = Segmenter(LETTERS)
    segmenter.push(text)
    segmenter.flush()
    return list(iter(segmenter.pop, None))


def begin(timer, piece, start_s):
    timer.begin(start_s)
    timer.extend(piece.words)


def timed(timer, text, start_s, end_s):
    (piece,) = pieces(text)
    begin(timer, piece, start_s)
    return timer.advance(end_s) + timer.finish(end_s)


@pytest.mark.parametrize("seed", range(50))
def test_the_callers_words_come_once_in_order_and_never_after_their_audio(seed):
    rng = random.Random(seed)
    text = f"## Hi!\n**Dr. Okafor** owes $3.14, “today”. {SENTENCE} 🎉"
    timer, audio_s, words = WordTimer(rng.uniform(0.5, 2)), 0.0, []
    for piece in pieces(text):
        begin(timer, piece, audio_s)
        for _ in range(rng.randint(1, 15) if piece.spoken else 0):
            sent_s, audio_s = audio_s, round(audio_s + rng.uniform(0.02, 0.6), 3)
            due = timer.advance(audio_s)
            assert all(word.start >= sent_s for word in due)
            words += due
        rest = timer.finish(audio_s)
        assert all(word.start >= audio_s for word in rest)
        words += rest
    assert [word.text for word in words] == text.split()
    assert all(word.start <= word.end <= following.start for word, following in pairwise(words))


def test_an_interrupted_turn_has_sent_the_words_heard_and_not_the_rest():
    timer = WordTimer()
    begin(timer, pieces("Your balance is one hundred and twenty dollars as of this morning.")[0], 0.0)
    assert [word.text for word in timer.advance(0.8)] == ["Your", "balance", "is"]


def test_a_word_lasts_as_long_as_what_is_said_for_it():
    short, amount, emoji = timed(WordTimer(), "Payable $777.77 🎉", 0.0, 9.0)
    assert amount.end - amount.start > 4 * (short.end - short.start)
    assert emoji.start == emoji.end


@pytest.mark.parametrize("first_s", [2.6, 6.0])
def test_each_segment_starts_where_its_audio_does(first_s):
    timer = WordTimer()
    assert timed(timer, SENTENCE, 0.0, first_s)[-1].end <= first_s + 0.05
    assert first_s <= timed(timer, SENTENCE, first_s, 2 * first_s)[0].start < first_s + 0.15


def test_the_pace_of_a_slow_voice_is_learned():
    timer = WordTimer()
    last_words = [timed(timer, SENTENCE, 6.0 * index, 6.0 * index + 6)[-1] for index in range(4)]
    assert last_words[0].end < 4.5
    assert 5.2 < last_words[3].end - 18 <= 6


def test_a_runaway_segment_does_not_set_the_pace():
    timer = WordTimer()
    before = timed(timer, SENTENCE, 0.0, 30.0)
    assert timed(timer, SENTENCE, 30.0, 60.0)[-1].start - 30 == pytest.approx(before[-1].start, abs=0.002)


def test_speed_scales_the_times():
    usual, double = (timed(WordTimer(speed), SENTENCE, 0.0, 9.0)[-1] for speed in (1.0, 2.0))
    assert double.start == pytest.approx(usual.start / 2, abs=0.002)


def spoken_at_an_even_pace(piece, steps_for_each_char=2):
    return [chars for chars in range(1, len(piece.spoken) + 1) for _ in range(steps_for_each_char)]


def attention_times(text, attended, speed=1.0, start_s=0.0):
    """At 25 steps a second, all in one chunk."""
    timer, end_s = AttentionTimer(25, speed), start_s + len(attended) / 25 / speed
    begin(timer, pieces(text)[0], start_s)
    return [(word.text, word.start, word.end) for word in timer.advance(end_s, attended) + timer.finish(end_s)]


@pytest.mark.parametrize("seed", range(50))
def test_whatever_the_attention_does_words_come_once_in_order_and_never_after_their_audio(seed):
    rng = random.Random(seed)
    text = f"## Hi!\n**Dr. Okafor** owes $3.14, “today”. {SENTENCE} 🎉"
    timer, audio_s, words, noise = AttentionTimer(25), 0.0, [], rng.choice([0, 0.2, 1])
    for piece in pieces(text):
        begin(timer, piece, audio_s := round(audio_s + piece.pause_s, 3))
        walk = [rng.randint(1, len(piece.spoken)) if rng.random() < noise else x for x in spoken_at_an_even_pace(piece)]
        ahead, at = rng.choice([0, 7]), 0
        while at < len(walk) and rng.random() < 0.98:
            steps = rng.randint(1, 20)
            sent_s, audio_s = audio_s, round(audio_s + steps / 25, 3)
            due = timer.advance(audio_s, walk[at + ahead if at else 0 : at + steps + ahead])
            assert all(word.start >= sent_s for word in due)
            words, at = words + due, at + steps
        rest = timer.finish(audio_s)
        assert all(word.start >= audio_s for word in rest)
        words += rest
    assert [word.text for word in words] == text.split()
    assert all(word.start <= word.end <= following.start for word, following in pairwise(words))


def test_a_word_lasts_from_the_attention_reaching_its_first_letter_to_leaving_its_last():
    walk = spoken_at_an_even_pace(pieces("Pay $5 now.")[0])  # pay five dollars now.
    assert attention_times("Pay $5 now.", walk) == [("Pay", 0, 0.24), ("$5", 0.32, 1.28), ("now.", 1.36, 1.6)]
    assert attention_times("Pay $5 now.", walk, speed=2, start_s=10)[1] == ("$5", 10.16, 10.64)


def test_a_glance_ahead_or_back_moves_no_word():
    walk = spoken_at_an_even_pace(pieces(SENTENCE)[0])
    glancing = [*walk[:12], 55, 55, *walk[14:68], 2, *walk[69:]]
    assert attention_times(SENTENCE, glancing) == attention_times(SENTENCE, walk)


def test_waiting_on_a_first_letter_through_a_pause_does_not_start_the_word():
    walk = [1, 2, 3, 4, *[5] * 25, 6, 7, 8]
    assert attention_times("So, yes.", walk)[1][1] == pytest.approx(28 / 25, abs=0.06)


def test_a_token_that_is_a_whole_word_starts_it_at_once():
    walk = [*[2] * 20, *[7] * 20, *[8] * 3]  # "So", " yes", "."
    assert attention_times("So, yes.", walk) == [("So,", 0, 0.8), ("yes.", 0.8, 1.6)]


@pytest.mark.parametrize("timer", [WordTimer(), AttentionTimer(25)], ids=["estimated", "attention"])
def test_every_spoken_word_has_a_duration_though_the_audio_ends_sooner_than_expected(timer):
    *spoken, emoji = timed(timer, "Your order left the depot and should arrive soon 🎉", 0.0, 1.0)
    assert all(word.start < word.end <= following.start for word, following in pairwise([*spoken, emoji]))
    assert emoji.start == emoji.end < 2.5
