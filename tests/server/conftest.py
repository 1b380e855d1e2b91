import pytest

from tests.fake import fake_server
from tests.server.wire import PATIENT
from tests.serving import serving, wait_until


@pytest.fixture
def fake():
    """A server of the test's own, with the fake device and a stopped clock. The test must leave it holding nothing."""
    with fake_server() as server:
        yield server
        wait_until(server.is_idle)


@pytest.fixture(scope="session")
def _patient_server():
    with serving(limits={"turns": 16}, timeouts=PATIENT, hang_timeout_s=600) as server:
        yield server


@pytest.fixture
def nano(_patient_server):
    """A shared server with no short timeout. Every test must leave it holding nothing."""
    yield _patient_server
    wait_until(_patient_server.is_idle)


@pytest.fixture(scope="session")
def designer():
    """nano, made to say that it takes a description."""
    with serving(info={"features": frozenset({"description"})}, timeouts=PATIENT, hang_timeout_s=600) as server:
        yield server
