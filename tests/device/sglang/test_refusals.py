"""These need no SGLang. Each model is a folder with a config and no weights, so a refusal must come before loading."""

import json
import shutil
import subprocess
import sys
from importlib import metadata

import pytest
import torch

from streamtts.config.pipeline import EngineConfig, PipelineConfig
from streamtts.device.engine.backbones import sglang
from streamtts.device.startup.loading import load_pipeline
from streamtts.link.errors import StartupError
from streamtts.models.nano.family import FOLDER as NANO
from streamtts.models.voxcpm.family import VoxCPM


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    shutil.copy(NANO / "config.json", tmp_path)
    return tmp_path


def refusal(model, **keys):
    with pytest.raises(StartupError) as caught:
        load_pipeline(PipelineConfig(model=str(model), backbone="sglang", **keys))
    return str(caught.value)


def test_a_missing_extra_is_named(model, monkeypatch):
    def missing(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "version", missing)
    assert "[sglang]" in refusal(model)


def test_another_version_is_named_with_the_right_one(model, monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda name: "0.5.22")
    assert f"needs SGLang {sglang.VERSION}, not 0.5.22" in refusal(model)


def test_an_install_that_does_not_import_is_reported_with_its_cause(model, monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda name: sglang.VERSION)
    monkeypatch.setitem(sys.modules, "streamtts.device.engine.backbones.sglang.launcher", None)
    monkeypatch.setattr(sglang, "LOOPBACK_ONLY", {})
    assert "SGLang could not start: ModuleNotFoundError" in refusal(model)


def test_voxcpm_is_refused(model):
    (model / "config.json").write_text(json.dumps(VoxCPM.released_config("")))
    assert "one Qwen3 decoder" in refusal(model)


def test_fp8_is_refused(model):
    assert "engine.fp8 needs the native backbone" in refusal(model, engine=EngineConfig(fp8=True))


def test_the_cpu_is_refused_where_sglang_would_pick_cuda_kernels(model, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert "cannot use cpu" in refusal(model, device="cpu")


def test_the_native_backbone_does_not_import_sglang():
    program = "import sys, streamtts.device.pipeline; sys.exit('sglang' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
