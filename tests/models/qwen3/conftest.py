from functools import cache

import numpy as np
import pytest

from tests.models.qwen3 import cases, tiny


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    return cache(lambda name: tiny.write_checkpoint(tmp_path_factory.mktemp("qwen3") / name, name))


@pytest.fixture(scope="session")
def qwen(folder_of):
    return cache(lambda name: tiny.load(folder_of(name)))


@pytest.fixture(scope="session")
def recorded():
    """Outputs of the makers' package: see record.py."""
    with np.load(cases.RECORDED) as arrays:
        return dict(arrays)
