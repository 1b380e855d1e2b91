"""Background turns wait where live ones would be refused, and take none of their seats."""

from tests.fake import fake_server
from tests.server.vendors import http, openai
from tests.server.wire import connect
from tests.serving import eventually

TEXT = "One sentence. Two sentences. Three sentences."


async def test_books_wait_however_many_take_turns_and_never_cost_a_live_turn_its_seat():
    with fake_server(limits={"turns": 2, "queued_turns": 0}) as server:
        async with connect(server) as wire:
            with server.model.gate():
                books = [await wire.start(TEXT, priority="background", seed=seed) for seed in range(8)]
                await wire.advance(100)
                calls = [await wire.start("Hello.", seed=99) for _ in range(3)]
                books.append(await wire.start(TEXT, priority="background", seed=8))
                await wire.advance()
                assert (server.seats.taken, calls[2].outcome) == (2, "overloaded")
            assert {(await wire.finish(turn)).outcome for turn in [*books, *calls[:2]]} == {"stop"}
    order = [request.index for request in server.model.requests if request.is_background]
    assert order == sorted(order) and len(order) == 27


async def test_a_key_that_has_it_cannot_raise_its_turns():
    keys = [{"name": "books", "key": "a", "priority": "background"}, "b"]
    with fake_server(api_keys=keys) as server, http(server) as client:
        async with connect(server, "?api_key=a") as wire:
            await wire.speak("Hi.", priority="live")
        for key, priority in [("a", "live"), ("b", "background"), ("b", None)]:
            client.post(f"/v1/audio/speech?api_key={key}", json=openai(priority=priority)[1])
        await eventually(server.is_idle)
    assert [request.is_background for request in server.model.requests] == [True, True, True, False]
