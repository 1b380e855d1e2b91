import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def take_turn(OVERLAP: tl.constexpr):
    """Lets the next kernel start up, then waits for the last one's results."""
    if OVERLAP:
        gdc_launch_dependents()
        gdc_wait()
