import ssl

import httpx
import pytest
import trustme
import websockets

from streamtts.config import load_config
from streamtts.link.errors import StartupError
from streamtts.server.transport.listener import listen
from tests.fake import fake_server
from tests.server.wire import connect
from tests.serving import PATIENCE_S, server_process


@pytest.fixture
def authority(tmp_path):
    """Has signed cert.pem, whose key is in key.pem."""
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    authority.issue_cert("127.0.0.1").private_key_pem.write_to_path(tmp_path / "other.pem")
    return authority


async def test_the_flags_serve_wss_and_https_and_nothing_in_the_clear(authority, tmp_path):
    authority.configure_trust(trusting := ssl.create_default_context())
    with server_process("--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem") as server:
        assert server.ws_url.startswith("wss://")
        async with connect(server, ssl=trusting) as wire:
            turn = await wire.speak("Hello there.")
        assert turn.outcome == "stop" and turn.seconds > 0.3
        assert httpx.get(f"{server.url}/ready", verify=trusting, timeout=PATIENCE_S).status_code == 200
        with pytest.raises((websockets.InvalidMessage, ConnectionError)):
            await websockets.connect(server.ws_url.replace("wss", "ws"), proxy=None)
        assert "Traceback" not in server.log()


@pytest.mark.parametrize("fronts", [0, 1])
async def test_no_session_ticket_arrives_to_race_with_a_threaded_clients_request(authority, tmp_path, fronts):
    authority.configure_trust(trusting := ssl.create_default_context())
    with fake_server(fronts=fronts, tls_cert=tmp_path / "both.pem") as server:
        # Tickets come before the server's reply, so any would have been read by now.
        async with websockets.connect(f"{server.ws_url}/v1/tts", ssl=trusting, proxy=None) as socket:
            tls = socket.transport.get_extra_info("ssl_object")
            assert (tls.version(), tls.session.has_ticket) == ("TLSv1.3", False)


@pytest.mark.parametrize(
    ("cert", "key", "named"),
    [
        (None, "key.pem", "--tls-cert"),
        ("cert.pem", None, "--tls-key"),
        ("cert.pem", "missing.pem", "missing.pem"),
        ("cert.pem", "other.pem", "its own private key"),
        ("key.pem", "cert.pem", "PEM certificate"),
    ],
)
def test_files_that_cannot_serve_are_named_before_the_model_loads(authority, tmp_path, cert, key, named):
    files = {name: str(tmp_path / file) for name, file in (("tls_cert", cert), ("tls_key", key)) if file}
    with pytest.raises(StartupError, match=named):
        listen(load_config(None, {"port": 0} | files))


def test_one_file_may_hold_the_certificate_and_its_key(authority, tmp_path):
    with listen(load_config(None, {"port": 0, "tls_cert": str(tmp_path / "both.pem")})) as listener:
        assert listener.getsockname()[1]
