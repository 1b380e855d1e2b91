"""Two device processes on one card, behind fronts: how a machine with several GPUs is served."""

from tests.gpu.models import needs_gpu
from tests.launch.test_devices import devices_of, logged_device
from tests.server.wire import SENTENCE, connect
from tests.serving import eventually, server_process

pytestmark = needs_gpu


async def devices_that_speak(server, wire):
    turns = [await wire.start(SENTENCE) for _ in range(8)]
    assert [(await wire.finish(turn)).outcome for turn in turns] == ["stop"] * 8
    assert all(11 < len(SENTENCE) / turn.seconds < 24 for turn in turns)
    return {await logged_device(server, turn) for turn in turns}


async def test_two_processes_share_a_card_and_one_that_dies_is_started_again_beside_the_other():
    keys = {"device": ["cuda", "cuda"], "memory_gb": 4, "fronts": 2, "engine": {"max_batch": 8}, "limits": {"turns": 8}}
    with server_process(**keys) as server:
        async with connect(server) as wire:
            assert await devices_that_speak(server, wire) == {"0", "1"}
            devices_of(server)[0].kill()
            assert len(await devices_that_speak(server, wire)) == 1
            await eventually(lambda: server.metric("restarts_total") == 1 and server.metric("devices") == 2)
            assert await devices_that_speak(server, wire) == {"0", "1"}
        assert server.log().count("Triton kernels") and "Traceback" not in server.log()
