from importlib.util import find_spec

import pytest
import torch

from streamtts.config.pipeline import PipelineConfig
from streamtts.device.engine.backbones import sglang
from streamtts.models import registry
from tests.device.sglang import placeholders


@pytest.fixture(scope="session")
def real_sglang():
    if find_spec("sglang") is None:
        pytest.skip("make test-sglang installs SGLang")
    placeholders.install()
    sglang.check(registry.sketch(PipelineConfig())[0].lm.stacks, torch.device("cpu"), fp8=False)
