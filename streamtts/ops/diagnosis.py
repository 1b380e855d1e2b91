"""Why a GPU, or the kernels for it, cannot be used. Each answer is one line with the cause and the cure, or None."""

import os
import shutil
import sys
import sysconfig
import warnings
from pathlib import Path

import torch

# The last CUDA to run on drivers from 525 and on cards from Maxwell to Volta.
OLDER_TORCH = "pip install torch==2.13.0+cu126 --index-url https://download.pytorch.org/whl/cu126"
LEAST_DRIVERS = {"12": 525, "13": 580}  # by CUDA's major version
NO_GPU = ("Torch not compiled", "Found no", "No CUDA GPUs", "No HIP GPUs")


class KernelError(Exception):
    """A Triton kernel cannot be compiled or launched on this machine."""


def driver_fault() -> str | None:
    """PyTorch only warns of a driver that it cannot use, and then acts as if there were no GPU."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return None
    complaint = first_line(caught[0].message if caught else _init_error()).partition(" (Triggered internally")[0]
    if not complaint or complaint.startswith(NO_GPU):
        return None
    least = LEAST_DRIVERS.get((torch.version.cuda or "").partition(".")[0])
    if "too old" in complaint and least:
        other = f", or take a torch for an older one ({OLDER_TORCH})" if least > LEAST_DRIVERS["12"] else ""
        return f"the NVIDIA driver is too old for torch {torch.__version__}: install driver {least} or later{other}"
    return f"PyTorch cannot use the GPU's driver; reinstall it or restart the machine: {complaint}"


def card_fault(device: torch.device) -> str | None:
    """A card that PyTorch has no code for is listed like any other, and fails at its first kernel."""
    with warnings.catch_warnings(action="ignore"):  # PyTorch's own account runs to a dozen lines
        try:
            torch.ones(1, device=device).add(1).item()
        except RuntimeError as error:
            if not any(words in str(error) for words in ("no kernel image", "invalid device function")):
                return f"{device} cannot be used, as another program may hold it or its memory: {first_line(error)}"
            card, built = torch.cuda.get_device_name(device), " ".join(torch.cuda.get_arch_list())
            is_old = not torch.version.hip and torch.cuda.get_device_capability(device) < (7, 5)
            cure = f"take a torch for older cards ({OLDER_TORCH})" if is_old else "take a torch that is built for it"
            return f"torch {torch.__version__} has no kernels for the {card}, only for {built}: {cure}"
    return None


def triton_fault(error: Exception) -> str:
    """For an error from importing Triton or from its first launch, at which it builds a Python extension."""
    if isinstance(error, ModuleNotFoundError) and error.name == "triton":
        return "Triton is not installed (pip install triton)"
    if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        return "Triton finds no C compiler (apt install gcc, or name one in CC)"
    if not Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists():
        return f"Triton finds no Python.h (apt install python3.{sys.version_info.minor}-dev)"
    return f"Triton does not work (install the release that torch asks for): {first_line(error)}"


def first_line(error: Exception | str) -> str:
    return str(error).strip().partition("\n")[0]


def _init_error() -> str:
    """The warning comes once in a process, and another library may have had it."""
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        return str(error)
    return ""
