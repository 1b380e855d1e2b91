import asyncio
import contextlib
import io
import os
import signal
import sys
import wave

import httpx
import pytest
import websockets

import streamtts_client
from streamtts.config import ConfigError
from tests.serving import PATIENCE_S, eventually, wait_until

ray = pytest.importorskip("ray", reason="make test-ray installs it")
serve = pytest.importorskip("ray.serve")
pytestmark = pytest.mark.usefixtures("cluster")

URL, WS_URL = "http://127.0.0.1:8000", "ws://127.0.0.1:8000"
TEXT, KEY = "The kettle is on.", "open-sesame"


def running(app, count):
    """The actors of the application's replicas, if it has that many and all are running."""
    # Listed before the status is read: the other way round, a status from before a replica's loss would vouch for
    # its successor, which is still starting.
    names = [x["name"] for x in ray.util.list_named_actors(all_namespaces=True) if f"::{app}#" in x["name"]]
    status = serve.status().applications.get(app)
    assert status is None or status.status != "DEPLOY_FAILED", status
    if status and status.status == "RUNNING" and status.deployments["streamtts"].replica_states == {"RUNNING": count}:
        with contextlib.suppress(ValueError):  # one has died since it was listed
            return len(names) == count and [ray.get_actor(name, namespace="serve") for name in names]


def ask(replica, question):
    """Calls `question` with the app's state, inside the replica."""

    def call(_):
        return question(serve.get_replica_context().servable_object.app.state)

    return ray.get(replica.__ray_call__.remote(call))


def ids(replicas):
    return {replica._actor_id for replica in replicas}


@contextlib.asynccontextmanager
async def client_on_each(replicas, url=WS_URL):
    """Ray chooses where a socket goes, so this opens them until every replica has one."""
    async with contextlib.AsyncExitStack() as stack:
        clients = {}
        for _ in range(100):
            before = [ask(replica, lambda state: set(map(id, state.connections))) for replica in replicas]
            client = await stack.enter_async_context(streamtts_client.connect(url, timeout_s=PATIENCE_S))
            after = [ask(replica, lambda state: set(map(id, state.connections))) for replica in replicas]
            clients |= {index: client for index in range(len(replicas)) if after[index] - before[index]}
            if len(clients) == len(replicas):
                break
        yield [clients[index] for index in range(len(replicas))]


async def say(client, **options):
    async with client.speak(TEXT, seed=1, **options) as turn:
        return await turn.read()


@pytest.fixture
def replicas():
    return wait_until(lambda: running("streamtts", 2))


async def test_both_replicas_serve_websocket_turns(replicas):
    async with client_on_each(replicas) as clients:
        first, second = await asyncio.gather(*map(say, clients))
    assert len(first) == len(second) > 22050  # half a second

    def turns_spoken(state):
        registry = state.service.link.send.__self__._parent.metrics._registry  # the link's far end is in this process
        return registry.get_sample_value("streamtts_turns_total", {"protocol": "native", "outcome": "stop"})

    for replica in replicas:
        assert ask(replica, turns_spoken)
        assert ask(replica, lambda _: os.nice(0)) == os.nice(0)


def test_the_http_routes_are_those_of_a_plain_server(replicas):
    with httpx.Client(base_url=URL, headers={"X-API-Key": KEY}, timeout=PATIENCE_S) as http:
        assert http.get("/ready").json() == {"status": "ready"}
        assert "<html" in http.get("/").text
        speech = http.post("/v1/audio/speech", json={"model": "tts-1", "input": TEXT, "response_format": "wav"})
        assert speech.content.startswith(b"RIFF") and len(speech.content) > 22050
        refusal = http.post("/v1/audio/speech", json={"model": "tts-1", "input": TEXT, "voice": "nobody"})
        assert (refusal.status_code, refusal.json()["error"]["code"]) == (400, "unknown_voice")


async def test_a_cancel_frees_the_replica_and_the_socket_carries_on(replicas):
    async with client_on_each(replicas) as (client, _):
        async with client.speak(f"{TEXT} " * 2000) as turn:
            await anext(aiter(turn))
        await eventually(lambda: not ask(replicas[0], lambda state: len(state.service.turns)))
        assert await say(client)


async def test_keys_are_checked_and_stay_out_of_rays_logs(cluster, replicas):
    with pytest.raises(streamtts_client.AuthenticationError):
        async with streamtts_client.connect(WS_URL, api_key="wrong", timeout_s=PATIENCE_S):
            pass
    async with websockets.connect(f"{WS_URL}/v1/tts?api_key={KEY}", proxy=None) as socket:
        assert "ready" in await socket.recv()
    assert httpx.get(f"{URL}/v1/models?api_key={KEY}", timeout=PATIENCE_S).status_code == 200

    def logs():
        return "".join(path.read_text() for path in (cluster / "serve").glob("*.log"))

    await eventually(lambda: "GET /v1/models" in logs())
    assert KEY not in logs()


async def test_open_sockets_add_a_replica_and_both_share_stored_voices(replicas):
    clip, url = io.BytesIO(), f"{WS_URL}/cloning"
    async with streamtts_client.connect(WS_URL, timeout_s=PATIENCE_S) as nano:
        with wave.open(clip, "wb") as file:
            file.setparams((1, 2, nano.info.sample_rate, 0, "NONE", ""))
            file.writeframes(3 * await say(nano))
    await eventually(lambda: running("cloning", 1))
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(5):
            await stack.enter_async_context(streamtts_client.connect(url, timeout_s=PATIENCE_S))
        pair = await eventually(lambda: running("cloning", 2))
        clients = await stack.enter_async_context(client_on_each(pair, url))

        await clients[0].voices.add("desk", clip.getvalue(), TEXT)  # one request, so one replica stores it
        first, second = [await say(client, voice="desk") for client in clients]
        assert len(first) == len(second) > 0
        await clients[0].voices.delete("desk")
        for client in clients:
            with pytest.raises(streamtts_client.InvalidRequestError, match="neither a stored voice"):
                await say(client, voice="desk")


def kill_process(replica):
    os.kill(ask(replica, lambda _: os.getpid()), signal.SIGKILL)


def kill_engine(replica):
    """The process lives on, so only the health check can tell Ray."""
    ask(
        replica,
        lambda state: setattr(sys.modules["streamtts.models.higgs.lm"].HiggsLM, "step", lambda *_: sys.exit()),
    )


@pytest.mark.parametrize(
    ("kill", "error"),
    [(kill_process, streamtts_client.ConnectionLostError), (kill_engine, streamtts_client.SynthesisError)],
)
async def test_a_lost_replica_ends_only_its_own_turns_and_comes_back(replicas, kill, error):
    async with (
        client_on_each(replicas) as clients,
        clients[0].speak(f"{TEXT} " * 2000) as doomed,
        clients[1].speak() as spared,
    ):
        await spared.send(f"{TEXT} ")
        await spared.flush()
        await asyncio.gather(anext(aiter(doomed)), anext(aiter(spared)))
        kill(replicas[0])
        with pytest.raises(error):
            await doomed.read()
        await spared.send(TEXT)
        await spared.end()
        assert await spared.read()
        assert spared.done.reason == "stop"

    renewed = await eventually(lambda: (now := running("streamtts", 2)) and ids(now) != ids(replicas) and now)
    assert ids(renewed) & ids(replicas) == ids(replicas[1:])
    async with client_on_each(renewed) as clients:
        assert all([await say(client) for client in clients])


def test_a_wrong_key_is_named_before_any_replica_starts():
    from streamtts.ray_serve import build

    with pytest.raises(ConfigError, match=r"unknown config key 'limits\.turn'"):
        build({"limits": {"turn": 4}})
