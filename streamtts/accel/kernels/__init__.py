"""Triton kernels. Each has a twin in `accel.plain` that says what it computes, and is launched by `accel.fused*`.

On Hopper and later they start before the kernel ahead of them has finished (`OVERLAP`). Until `gdc_wait` returns,
a kernel may read only weights, and write nothing; `overlap.run_alongside` is the one exception.
"""
