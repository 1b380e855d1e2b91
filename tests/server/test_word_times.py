"""Word times against the audio that they describe. `tools/word_times.py` measures them against an aligner."""

import numpy as np
import pytest

from tests.server.wire import PATIENT, connect
from tests.serving import serving


@pytest.mark.parametrize(("voice", "speed"), [("slow", 1), ("fast", 0.5)])
async def test_the_word_after_a_comma_starts_where_the_silence_ends(nano, voice, speed):
    async with connect(nano) as wire:
        turn = await wire.speak("If it rains again tomorrow, bring a coat.", voice=voice, speed=speed, seed=0)
    window = 22050 // 100
    peaks = np.abs(turn.samples[: len(turn.samples) // window * window].astype(int)).reshape(-1, window).max(1)
    loud_s = np.flatnonzero(peaks > 1500) / 100
    assert turn.words[5]["start"] == pytest.approx(loud_s[np.diff(loud_s).argmax() + 1], abs=0.1 / speed)


@pytest.mark.parametrize("keys", [{"word_times": "estimated"}, {"random_weights": True}])
async def test_ready_says_when_times_are_estimates(keys):
    with serving(timeouts=PATIENT, **keys) as server:
        async with connect(server) as wire:
            turn = await wire.speak("One two three four.")
    assert wire.ready["word_times"] == "estimated"
    assert [word["text"] for word in turn.words] == ["One", "two", "three", "four."]
    assert all(word["start"] < word["end"] for word in turn.words)
