"""Keys, and the checks that keep other websites out."""

import httpx
import pytest
import websockets
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute

from streamtts.config import load_config
from streamtts.server import voices
from streamtts.server.middleware.access import Access
from streamtts.server.routes import PROTOCOLS
from tests.fake import fake_server
from tests.server.wire import connect

ROUTES = [route for module in (*PROTOCOLS, voices) for route in module.routes]
SITE = "https://app.example"


@pytest.fixture(scope="module")
def locked():
    with fake_server(api_keys=["first", "second"], allowed_origins=[SITE], allowed_hosts=["*.tts.example"]) as server:
        yield server


def status(server, path="/v1/models", **headers):
    return httpx.get(server.url + path, headers={name.replace("_", "-"): value for name, value in headers.items()})


async def handshake_status(server, path, **options):
    try:
        async with websockets.connect(server.ws_url + path, proxy=None, **options):
            return 101
    except websockets.InvalidStatus as refusal:
        return refusal.response.status_code


async def test_every_route_but_the_probes_and_the_page_needs_a_key(locked):
    for path in ("/", "/web/app.js", "/health", "/ready"):
        assert status(locked, path).status_code == 200
    for path in ("/metrics", "/v1/models", "/nowhere", "/health/", "/webs"):
        assert status(locked, path).status_code == 401
    for route in ROUTES:
        if isinstance(route, WebSocketRoute):
            # ElevenLabs' sockets may get their key in their first message.
            assert await handshake_status(locked, route.path) == (101 if "stream-input" in route.path else 401)
            assert await handshake_status(locked, route.path + "?api_key=wrong") == 401
            assert await handshake_status(locked, route.path + "?api_key=first") == 101
        else:
            assert {
                httpx.request(method, locked.url + route.path).status_code for method in ("GET", "POST", "DELETE")
            } == {401}


def test_a_key_may_come_in_any_protocols_header_or_the_query(locked):
    for key, expected in [("first", 200), ("second", 200), ("firs", 401), ("firstt", 401), ("FIRST", 401)]:
        assert status(locked, authorization=f"Bearer {key}").status_code == expected
        assert status(locked, x_api_key=key).status_code == expected
        assert status(locked, xi_api_key=key).status_code == expected
        assert status(locked, f"/v1/models?api_key={key}").status_code == expected
        assert status(locked, f"/v1/models?access_token={key}").status_code == expected


def test_a_wrong_key_gets_401_in_the_usual_shape(locked):
    for response in (status(locked, x_api_key=b"\xff\xfe"), status(locked, "/v1/models?api_key=%ff&access_token=")):
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
        assert response.json()["error"]["code"] == "unauthorized"
    assert status(locked, "/voices").json()["error_code"] == "unauthorized"
    assert status(locked, "/v2/voices").json()["detail"]["status"] == "unauthorized"


async def test_another_website_cannot_drive_a_local_server(fake):
    for origin in (SITE, "null", "http://127.0.0.1:1", f"{fake.url}.evil.example"):
        assert await handshake_status(fake, "/v1/tts", origin=origin) == 403
        assert httpx.post(f"{fake.url}/v1/audio/speech", headers={"origin": origin}).status_code == 403
    async with connect(fake, origin=fake.url) as wire:
        assert wire.ready["model"] == "fake"


def test_a_name_rebound_to_this_machine_is_refused(fake):
    for host in ("evil.example", "localhost.evil.example:8000", "127.0.0.1.evil.example", "docker.internal"):
        response = status(fake, host=host, origin=f"http://{host}")
        assert response.status_code == 403
        assert "allowed_hosts" in response.text
    for host in (
        "localhost:8000",
        "LOCALHOST",
        "[::1]:8000",
        "192.0.2.7",
        "host.docker.internal:8000",
        "host.containers.internal",
    ):
        assert status(fake, host=host).status_code == 200
    assert status(fake, "/ready", host="balancer.example").status_code == 200


def test_listed_origins_and_hosts_are_let_in_with_cors(locked):
    response = status(locked, x_api_key="first", origin=SITE, host="eu.tts.example")
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, SITE)
    preflight = {"origin": SITE, "access-control-request-method": "POST", "access-control-request-headers": "x-api-key"}
    assert httpx.options(f"{locked.url}/v1/audio/speech", headers=preflight).status_code == 200
    assert status(locked, x_api_key="first", origin="https://other.example").status_code == 403


@pytest.mark.parametrize(
    ("keys", "headers", "expected"),
    [
        ({}, {}, 200),
        ({}, {"origin": "http://tts"}, 403),
        ({"allowed_hosts": ["tts"]}, {"origin": "http://tts"}, 200),
        ({"allowed_hosts": ["other"]}, {}, 403),
        ({"api_keys": ["key"]}, {"origin": "http://tts", "x-api-key": "key"}, 200),
    ],
)
async def test_bound_wider_any_name_works_but_a_browser_needs_it_listed_or_a_key(keys, headers, expected):
    """With no socket, so that no test listens beyond loopback."""
    access = Middleware(Access, load_config(None, {"host": "0.0.0.0", **keys}), PROTOCOLS)
    app = Starlette(routes=[Route("/v1/models", lambda request: Response())], middleware=[access])
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        assert (await client.get("http://tts/v1/models", headers=headers)).status_code == expected
