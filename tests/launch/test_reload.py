"""What SIGHUP does, short of new weights. `test_devices.py` sends the signal itself."""

import contextlib
import logging
import ssl

import httpx
import pytest
import trustme
import yaml

from streamtts.config import load_config
from streamtts.launch.reload import Reloader
from tests.fake import fake_server
from tests.server.vendors import get, http
from tests.server.wire import connect
from tests.serving import FRONTS, eventually, plain

KEYS = [{"name": "old", "key": "old-secret"}, {"name": "kept", "key": "kept-secret"}]


@pytest.fixture
def reloading(tmp_path, caplog):
    """Yields a server, and a function that gives it new keys, or a file's text, and returns what it logs."""
    caplog.set_level(logging.INFO, "streamtts.launch.reload")
    file = tmp_path / "config.yaml"

    @contextlib.contextmanager
    def start(**first):
        with fake_server(fronts=FRONTS, **first) as server:
            fixed = {"port": 0, "fronts": FRONTS, "voice_dir": server.config.voice_dir}
            reloader = Reloader(server.parent, server.config, lambda: load_config(file, fixed), None)

            async def reload(text=None, **keys):
                file.write_text(yaml.safe_dump(plain(first | keys)) if text is None else text)
                caplog.clear()
                server.loop.call_soon_threadsafe(reloader)
                await eventually(lambda: "reloaded" in caplog.text)
                return caplog.text

            yield server, reload

    return start


def status(server, secret="kept-secret", **headers):
    return get(server, "/v1/models", headers={"x-api-key": secret} | headers).status_code


async def test_a_removed_key_loses_its_sockets_and_tokens_while_other_calls_go_on(reloading):
    with reloading(api_keys=KEYS) as (server, reload), http(server) as client:
        token = client.post("/access-token?api_key=old-secret").json()["token"]
        async with connect(server, f"?api_key={token}") as gone, connect(server, "?api_key=kept-secret") as kept:
            turns = [await wire.start("Hello", end=False) for wire in (gone, kept)]
            await gone.sync()
            assert "secret" not in await reload(api_keys=[KEYS[1], "new-secret"])
            assert (await gone.close_code(), turns[0].outcome) == (1008, "unauthorized")
            await kept.send("end", turns[1])
            assert (await kept.finish(turns[1])).outcome == "stop"
        await eventually(lambda: [status(server, x) for x in ("old-secret", token, "new-secret")] == [401, 401, 200])


async def test_aliases_pronunciations_hosts_and_origins_change_and_other_keys_are_named(reloading):
    with reloading() as (server, reload):
        async with connect(server) as wire:
            log = await reload(
                voice_aliases={"brisk": "fast"},
                pronunciations={"SQL": "sequel"},
                allowed_hosts=["tts.example"],
                allowed_origins=["https://app.example"],
                limits={"turns": 1},
                model="other",
            )
            assert "take a restart to change: model, limits.turns" in log
            await eventually(lambda: status(server, host="tts.example", origin="https://app.example") == 200)
            assert (await wire.speak("SQL.", voice="brisk")).outcome == "stop"
        assert (server.model.requests[0].text, server.seats.count) == ("sequel.", 16)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("api_keys: [", "invalid YAML"),
        ("prot: 1", "'prot'"),
        ("", "no api_keys"),
        ("api_keys: [a]\ntls_cert: /no", "/no"),
    ],
)
async def test_a_broken_file_changes_nothing_and_says_why(reloading, text, named):
    with reloading(api_keys=KEYS) as (server, reload):
        log = await reload(text)
        assert "nothing has changed" in log and named in log
        assert [status(server), status(server, "a")] == [200, 401]


async def test_a_renewed_certificate_is_served(reloading, tmp_path):
    def renew():
        authority, trusting = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "cert.pem")
        authority.configure_trust(trusting)
        return trusting

    def is_trusted(context):
        with contextlib.suppress(httpx.ConnectError):
            return httpx.get(f"{server.url}/health", verify=context).is_success

    old = renew()
    with reloading(tls_cert=tmp_path / "cert.pem") as (server, reload):
        async with connect(server, ssl=old) as wire:
            new = renew()
            assert not is_trusted(new)
            await reload()
            await eventually(lambda: is_trusted(new))
            assert (await wire.speak("Hello.")).outcome == "stop"
