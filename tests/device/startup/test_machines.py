"""Start-up on machines that the tests do not run on, with stand-ins for their cards, drivers and memory."""

import os
import sys
import sysconfig
import warnings
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from streamtts.config import cores, load_config
from streamtts.device.startup import placement
from streamtts.device.startup.loading import load_pipeline
from streamtts.device.startup.running import running
from streamtts.device.vocoder import rescue
from streamtts.link.errors import StartupError
from streamtts.link.speech import Sampling, SegmentRequest
from streamtts.models import registry
from streamtts.ops.device import pick_device
from streamtts.ops.reference import Ops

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
            "memory_reserved": lambda _: 0,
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


def test_an_8_gb_card_without_bfloat16_serves_small_qwen_and_refuses_a_large_model_before_its_download(card, caplog):
    card(name="RTX 2070", capability=(7, 5), free_gb=7.6)
    assert placement.place(config(placement.SMALL_MODEL), CUDA).dtype == torch.bfloat16 and "emulates" in caplog.text
    with pytest.raises(StartupError, match="overflows in float16"):
        placement.place(config(placement.SMALL_MODEL, engine={"dtype": "float16"}), CUDA)
    with pytest.raises(StartupError, match=r"needs over 1\d GB and 8 GB is free; Qwen/.*0.6B.* would fit"):
        placement.place(config(HIGGS), CUDA)


@pytest.mark.parametrize("cgroup", ["v1", "v2", "nested", "none"])
def test_a_cpu_quota_counts_as_the_cores(monkeypatch, tmp_path, cgroup):
    files = {
        "v1": {"cpu/cpu.cfs_quota_us": "150000", "cpu/cpu.cfs_period_us": "100000"},
        "v2": {"cpu.max": "200000 100000", "own": "0::/"},
        "nested": {"a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000", "own": "0::/a/b"},
        "none": {"cpu.max": "max 100000", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"},
    }
    for name, text in files[cgroup].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert (cores.usable_cores(), cores.default_threads()) == ((64, 4) if cgroup == "none" else (2, 1))


def test_any_kernel_that_fails_at_start_up_is_one_line_and_plain_kernels(monkeypatch, caplog):
    from streamtts.ops.triton import conv
    from streamtts.ops.triton.launch import launch
    from streamtts.ops.triton.operations import FusedOps

    class Broken:
        fn = load_config

        def __getitem__(self, grid):
            raise RuntimeError("at 12:4:\n  the source\nptxas failed")

    monkeypatch.setattr(placement, "pick_ops", lambda device, kernels: FusedOps() if kernels else Ops())
    monkeypatch.setattr(FusedOps, "project", Ops.project)  # so that the first launch is not of the probed kernel
    monkeypatch.setattr(conv, "launch", lambda kernel, *rest, **options: launch(Broken(), *rest, **options))
    assert "plain PyTorch kernels" in load_pipeline(config(word_times="estimated")).placement
    (line,) = caplog.messages
    assert "slower" in line and "\n" not in line


async def test_speech_that_overflows_a_float16_codec_is_decoded_again_in_float32(monkeypatch, caplog):
    async def speak(pipeline):
        async with running(config(warmups=[]), pipeline):
            segments = [
                pipeline.speak(SegmentRequest(text="Hello there.", sampling=Sampling(temperature=0))) for _ in "abc"
            ]
            return [np.concatenate([audio.samples async for audio in segment]) for segment in segments]

    def overflowing(frames, chunk):
        signal = decode(frames, chunk)
        is_late = (chunk.clock.starts > 0)[:, None, None]
        return signal.holding(signal.values * torch.where(is_late, torch.inf, 1.0) * torch.where(is_late, 0, 1))

    keys = {"warmups": [], "word_times": "estimated", "kernels": False, "vocoder.max_chunk_s": 0.2}
    expected, narrow = (
        (await speak(load_pipeline(config(**keys))))[0],
        load_pipeline(config(**keys | {"vocoder.dtype": "float16"})),
    )
    decode = narrow.family.codec.decode
    monkeypatch.setattr(narrow.family.codec, "decode", overflowing)
    monkeypatch.setattr(rescue, "SLOTS", 2)  # fewer than the streams
    for samples in await speak(narrow):
        np.testing.assert_allclose(samples, expected, atol=0.02)
        np.testing.assert_allclose(samples[-4000:], expected[-4000:], atol=1e-4)
    assert ["overflowed" in message for message in caplog.messages] == [True]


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
