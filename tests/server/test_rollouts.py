"""What a `codes` message tells a trainer."""

import numpy as np

import streamtts_client as sdk

PADDING_CODE = 1024


async def test_each_row_has_its_segment_and_text_and_only_padding_is_forced(nano):
    async with sdk.connect(nano.ws_url) as tts, tts.speak("It is **$5**. Go on.", seed=0, logprobs=True) as turn:
        await turn.read()
    assert turn.segment_texts == {0: "It is five dollars.", 1: "Go on."}
    assert turn.segments == sorted(turn.segments)
    forced, logprobs = np.array(turn.forced), np.array(turn.logprobs)
    padding = np.arange(8) > np.arange(7)[:, None]
    for segment in turn.segment_texts:
        rows = forced[np.equal(turn.segments, segment)]
        assert np.array_equal(rows[:7], padding) and not rows[7:].any()
    assert (np.array(turn.codes)[forced] == PADDING_CODE).all()
    assert logprobs[forced].mean() < 3 * logprobs[~forced].mean()
