import numpy as np
import pytest

from tests.models.higgs import cases, drive, tiny


@pytest.fixture(scope="session")
def higgs_folder(tmp_path_factory):
    return tiny.write_checkpoint(tmp_path_factory.mktemp("higgs"))


@pytest.fixture(scope="session")
def higgs(higgs_folder):
    return drive.load(higgs_folder)


@pytest.fixture(scope="session")
def recorded():
    with np.load(cases.RECORDED) as records:
        return dict(records)
