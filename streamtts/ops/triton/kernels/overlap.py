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


@triton.jit
def run_alongside(OVERLAP: tl.constexpr) -> None:
    """In place of `take_turn`, for a kernel that needs nothing from the last one, if that one was not EARLY.

    Everything before the last kernel has then finished. The kernel must `catch_up` before it ends.
    """
    if OVERLAP:
        gdc_launch_dependents()


@triton.jit
def catch_up(OVERLAP: tl.constexpr) -> None:
    """Waits for the results of the kernel alongside."""
    if OVERLAP:
        gdc_wait()
