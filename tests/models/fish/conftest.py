import numpy as np
import pytest

from tests.models.fish import cases, tiny


@pytest.fixture(scope="session")
def fish_folder(tmp_path_factory):
    return tiny.write_checkpoint(tmp_path_factory.mktemp("s2-pro"))


@pytest.fixture(scope="session")
def fish(fish_folder):
    return tiny.load(fish_folder)


@pytest.fixture(scope="session")
def recorded():
    """Outputs of outside implementations: see record.py."""
    with np.load(cases.RECORDED) as arrays:
        return dict(arrays)
