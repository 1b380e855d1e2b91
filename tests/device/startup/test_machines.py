"""Start-up on machines that the tests do not run on, with stand-ins for their cards, drivers and memory."""

import sys
import sysconfig
import warnings
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from streamtts.config import load_config
from streamtts.device.startup import placement
from streamtts.device.startup.loading import load_pipeline
from streamtts.link.errors import StartupError
from streamtts.models import registry
from streamtts.ops.device import pick_device

HIGGS, VOXCPM = "bosonai/higgs-audio-v3-tts-4b", "openbmb/VoxCPM2"
CUDA, CPU = torch.device("cuda:0"), torch.device("cpu")
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update"
NO_KERNELS = "CUDA error: no kernel image is available for execution on the device\nFor debugging consider passing"


def config(model="nano", **keys):
    return load_config(None, {"model": model} | keys)


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setattr(registry, "_download", lambda *_, **__: pytest.fail("a download began"))


@pytest.fixture
def card(monkeypatch):
    """Plugs in a GPU whose tensors live on the CPU. `launch` stands for the first launch of a Triton kernel."""

    def plug(name="L4", capability=(8, 9), free_gb=23, hip=None, driver=None, warns=True, fault=None, launch=None):
        def is_available():
            if driver and warns:
                warnings.warn(f"CUDA initialization: {driver}", stacklevel=1)
            return not driver

        def init():
            raise RuntimeError(driver)

        def ones(*shape, device=None, real=torch.ones):
            if fault and device == CUDA:
                raise RuntimeError(fault)
            return real(*shape)

        def normalize(*_):
            if launch:
                raise launch

        answers = {
            "is_available": is_available,
            "init": init,
            "device_count": lambda: 1,
            "device": nullcontext,
            "get_device_name": lambda _: name,
            "get_device_capability": lambda _: capability,
            "get_arch_list": lambda: ["sm_75", "sm_80", "sm_90"],
            "mem_get_info": lambda _: (free_gb * 1e9, free_gb * 1e9),
        }
        for function, answer in answers.items():
            monkeypatch.setattr(torch.cuda, function, answer)
        monkeypatch.setattr(torch, "ones", ones)
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setattr(torch.version, "cuda", None if hip else "13.0")
        monkeypatch.setattr("streamtts.ops.triton.operations.FusedOps.normalize", normalize)

    pytest.importorskip("triton")
    return plug


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ({"driver": OLD_DRIVER}, "driver is too old .* install driver 580 or later.*cu126"),
        ({"driver": OLD_DRIVER, "warns": False}, "install driver 580"),
        ({"driver": "Error 803: unsupported display driver"}, "restart the machine.*Error 803"),
        ({"name": "GTX 1080", "capability": (6, 1), "fault": NO_KERNELS}, "no kernels for the GTX 1080.*cu126"),
        ({"name": "RX 6700", "hip": "7.0", "fault": "HIP error: invalid device function"}, "RX 6700.*built for it"),
        ({"fault": "CUDA error: out of memory\nSearch for"}, "another program .* out of memory"),
    ],
)
def test_a_gpu_that_cannot_be_used_stops_a_large_model_and_sends_nano_to_the_cpu(card, caplog, machine, words):
    card(**machine)
    for refused in (config(HIGGS), config(device="cuda")):
        with pytest.raises(StartupError, match=rf"\A.*{words}.*--device cpu.*\Z"):
            load_pipeline(refused)
    assert pick_device("cpu") == CPU and not caplog.messages
    assert pick_device("auto", cpu_will_do=True) == CPU
    assert [message.startswith("Running on the CPU, as ") for message in caplog.messages] == [True]


@pytest.mark.parametrize("answer", ["Found no NVIDIA driver on your system", "No CUDA GPUs are available"])
def test_a_machine_with_no_gpu_is_no_fault(card, caplog, answer):
    card(driver=answer, warns=False)
    assert pick_device("auto") == CPU and not caplog.messages


@pytest.mark.parametrize(
    ("machine", "model", "expected"),
    [
        ({}, HIGGS, "(L4), bfloat16, float16 codec, Triton"),
        ({"name": "T4", "capability": (7, 5), "free_gb": 15}, "nano", "(T4), float32, float16 codec, plain PyTorch"),
        ({"name": "T4", "capability": (7, 5), "free_gb": 15}, VOXCPM, "(T4), float32, float16 codec, plain PyTorch"),
        ({"name": "T4", "capability": (7, 5), "free_gb": 15}, HIGGS, "(T4), float16, float16 codec, plain PyTorch"),
        ({"name": "MI300", "capability": (9, 4), "hip": "7"}, HIGGS, "(MI300), bfloat16, float16 codec, plain PyTorch"),
    ],
)
def test_each_card_gets_a_dtype_and_kernels_that_it_has(card, caplog, machine, model, expected):
    card(**machine)
    assert str(placement.place(config(model), pick_device("auto"))) == f"cuda:0 {expected} kernels"
    assert ("streamtts check" in caplog.text) == ("), float16" in expected)


def test_fp8_is_refused_on_rocm_whatever_its_capability(card):
    card(capability=(9, 4), hip="7.0")
    with pytest.raises(StartupError, match=r"engine\.fp8 needs an NVIDIA GPU"):
        placement.place(config(engine={"fp8": True}), CUDA)


@pytest.mark.parametrize(
    ("lacking", "words"),
    [
        ("triton", "Triton is not installed (pip install triton)"),
        ("compiler", "no C compiler (apt install gcc"),
        ("headers", f"no Python.h (apt install python3.{sys.version_info.minor}-dev)"),
        ("nothing", "ptxas failed"),
    ],
)
def test_a_triton_that_cannot_launch_is_one_line_and_plain_kernels(card, monkeypatch, tmp_path, caplog, lacking, words):
    card(launch=RuntimeError("ptxas failed\nat length"))
    monkeypatch.setenv("CC", "absent-cc" if lacking == "compiler" else sys.executable)
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    if lacking != "headers":
        (tmp_path / "Python.h").touch()
    if lacking == "triton":
        monkeypatch.setitem(sys.modules, "triton", None)
        monkeypatch.delitem(sys.modules, "streamtts.ops.triton.operations")
    assert str(placement.place(config(), CUDA)).endswith("plain PyTorch kernels")
    (line,) = caplog.messages
    assert words in line and "slower" in line and "\n" not in line


def test_a_missing_device_is_named():
    with pytest.raises(StartupError, match="torch_npu"):
        pick_device("npu")
    with pytest.raises(StartupError, match="no device cuda:99"):
        pick_device("cuda:99")


def test_ascend_is_set_to_operators_that_a_graph_can_capture(monkeypatch):
    modes = []
    npu = SimpleNamespace(config=SimpleNamespace(), set_compile_mode=lambda jit_compile: modes.append(jit_compile))
    monkeypatch.setitem(sys.modules, "torch_npu", SimpleNamespace(npu=npu))
    monkeypatch.setattr("streamtts.ops.device._numbered", str)  # PyTorch knows no such device without the package
    assert pick_device("npu") == "npu"
    assert (npu.config.allow_internal_format, modes) == (False, [False])


def test_a_large_model_is_refused_on_a_small_host_or_container_before_its_download(monkeypatch, tmp_path):
    def host(free_gb, limit):
        (tmp_path / "memory.max").write_text(f"{limit}\n")
        monkeypatch.setattr(placement.psutil, "virtual_memory", lambda: SimpleNamespace(available=free_gb * 1e9))

    monkeypatch.setattr(placement, "CGROUP_LIMITS", [tmp_path / "absent", tmp_path / "memory.max"])
    host(16, "max")
    with pytest.raises(StartupError, match=r"needs about 2[4-7] GB and 16 GB is free.*engine\.dtype=bfloat16"):
        load_pipeline(config(HIGGS, device="cpu"))
    assert placement.place(config(HIGGS, engine={"dtype": "bfloat16"}), CPU).dtype == torch.bfloat16
    host(500, 8 * 10**9)
    with pytest.raises(StartupError, match=r"use a GPU or a larger machine\Z"):
        load_pipeline(config(HIGGS, device="cpu"))
    host(0, "max")
    assert str(placement.place(config(), CPU)) == "cpu, float32, float32 codec, Numba kernels"
