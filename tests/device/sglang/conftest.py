from importlib.util import find_spec

import pytest
import torch

from streamtts.device.engine.backbones import sglang
from tests.device.sglang import placeholders


@pytest.fixture(scope="session")
def real_sglang():
    if find_spec("sglang") is None:
        pytest.skip("make test-sglang installs SGLang")
    placeholders.install()
    sglang.check({"model_type": "qwen3"}, torch.device("cpu"), fp8=False)
