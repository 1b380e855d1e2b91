"""The interpreter accepts kernels that the compiler would not, and knows nothing of a card's limits."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")
pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("capability", "shared_kib"), [(80, 99), (90, 227), (120, 99)])
def test_the_full_size_kernels_compile_and_fit_in_shared_memory(capability, shared_kib):
    """An A100 has more than 99 KiB, but the smaller cards of its generation get the same tiles."""
    command = [sys.executable, "-m", "tests.ops.compile_kernels", str(capability)]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=os.environ | {"TRITON_INTERPRET": "0"})
    shared_bytes = json.loads(output)
    assert {"project_few", "attend_tiles", "attend_short", "sample", "convolve", "locate"} <= set(shared_bytes)
    assert "convolve_clip" in shared_bytes
    assert ("gate_fp8" in shared_bytes) == (capability > 80)
    assert ("project_gated" in shared_bytes) == (capability == 90)
    assert max(shared_bytes.values()) <= shared_kib * 1024, shared_bytes
