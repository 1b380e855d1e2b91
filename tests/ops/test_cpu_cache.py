import numba
import pytest

from streamtts.ops.cpu.jit import kernel


def double(x):
    return 2 * x


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_kernel_whose_cache_is_damaged_is_compiled_again(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    kernel("f4(f4)")(double)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:40])
    assert kernel("f4(f4)")(double)(1.5) == 3
