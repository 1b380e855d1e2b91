import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def take_turn(OVERLAP: tl.constexpr, EARLY: tl.constexpr = False) -> None:
    """Waits for the last kernel's results, and lets the next one start up.

    Waiting kernels hold on to the GPU's registers, so only those ahead of a weight prefetch let the next in `EARLY`.
    """
    if OVERLAP:
        if EARLY:
            gdc_launch_dependents()
        gdc_wait()
        if not EARLY:
            gdc_launch_dependents()
