import pytest

from streamtts.models.registry import build, find
from tests.models.voxcpm.tiny import write_checkpoint


@pytest.fixture(scope="session")
def voxcpm_folder(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("voxcpm"))


@pytest.fixture(scope="session")
def voxcpm(voxcpm_folder):
    return build(find(str(voxcpm_folder)))
