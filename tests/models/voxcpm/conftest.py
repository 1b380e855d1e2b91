import pytest

from streamtts.models.registry import build, find
from tests.models.voxcpm.tiny import write_checkpoint


@pytest.fixture(scope="session")
def voxcpm(tmp_path_factory):
    return build(find(str(write_checkpoint(tmp_path_factory.mktemp("voxcpm")))))
