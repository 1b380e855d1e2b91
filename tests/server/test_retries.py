"""A segment that fails or is silent before any of it has been sent is tried once more."""

import numpy as np
import pytest

from streamtts.link.errors import SpeechError
from streamtts.link.messages import Failed
from tests.fake import RATE, fake_server, tone
from tests.server.wire import connect
from tests.serving import eventually

TEXT = "The first sentence. The second sentence."


def faulty(*faults):
    """A `render` whose second segment has these faults in a row: error codes, or seconds of silence."""
    left = list(faults)

    def render(request):
        if request.index != 1 or not left:
            return tone(request)
        if isinstance(fault := left.pop(0), str):
            raise SpeechError(fault, "a fault")
        return np.zeros(fault * RATE, np.float32)

    return render


async def speak(render):
    with fake_server(render=render) as server:
        async with connect(server) as wire:
            return await wire.speak(TEXT, logprobs=True), [each.sampling.seed for each in server.model.requests]


@pytest.mark.parametrize("fault", ["internal", "no_audio", 1, 9])
async def test_the_listener_cannot_tell_that_it_took_two_tries(fault):
    (usual, _), (turn, seeds) = await speak(tone), await speak(faulty(fault))
    assert (turn.outcome, turn.seconds, turn.words) == ("stop", usual.seconds, usual.words)
    assert turn.of("codes") == usual.of("codes")
    assert len(seeds) == 3 and (seeds[2] == seeds[1]) == (fault == "internal")


@pytest.mark.parametrize(("fault", "outcome"), [("internal", "internal"), ("no_audio", "no_audio"), (1, "length")])
async def test_there_is_no_third_try(fault, outcome):
    turn, seeds = await speak(faulty(fault, fault))
    assert (turn.outcome, len(seeds)) == (outcome, 3)


async def test_a_segment_that_has_begun_to_sound_is_not_said_twice(capable):
    async with connect(capable) as wire:
        with capable.model.gate(1):
            turn = await wire.start(TEXT)
            await wire.until("audio", turn)
            segment = capable.model._segments[0]
            capable.loop.call_soon_threadsafe(capable.model._end, segment, Failed("internal", "a fault"))
            assert (await wire.finish(turn)).outcome == "internal"
    assert len(capable.model.requests) == 1


async def test_a_sentence_that_is_still_arriving_is_tried_again_with_all_of_its_words():
    faults = [SpeechError("internal", "a fault")]

    def render(request):
        if faults:
            raise faults.pop()
        return tone(request)

    with fake_server(info={"live_text": "attention"}, voices={"default": None}, render=render) as server:
        async with connect(server) as wire:
            turn = await wire.start()
            for word in ["One ", "two ", "three ", "four ", "five ", "six."]:
                await wire.send("text", turn, text=word)
                await wire.advance(0.01)
            await eventually(lambda: len(server.model.requests) == 2)
            await wire.send("end", turn)
            await wire.finish(turn)
    assert [request.layout for request in server.model.requests] == ["growing"] * 2
    assert (turn.outcome, server.model.requests[-1].text) == ("stop", "One two three four five six.")
