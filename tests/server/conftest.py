import pytest

from tests.fake import NANO_LIKE, fake_server, tone
from tests.server.wire import PATIENT
from tests.serving import FRONTS, wait_until


@pytest.fixture(scope="session")
def _behind_fronts():
    with fake_server(info=NANO_LIKE, fronts=FRONTS, timeouts=PATIENT) as server:
        yield server


@pytest.fixture
def fake(request):
    """A fake device that reads text as nano does, and no timeout runs out. The test must leave it holding nothing.

    Fronts take a second to start, so under `make test-fronts` the tests share one server.
    """
    if FRONTS:
        server = request.getfixturevalue("_behind_fronts")
        server.model.render, server.model.steps = tone, 0
        server.model.requests.clear()
        yield server
        wait_until(server.is_idle)
    else:
        with fake_server(info=NANO_LIKE) as server:
            yield server
            wait_until(server.is_idle)


@pytest.fixture
def nano(server):
    """The real model, shared. Every test must leave it holding nothing."""
    yield server
    wait_until(server.is_idle)


@pytest.fixture
def capable():
    """A fake device that clones, and takes a description."""
    with fake_server() as server:
        yield server
