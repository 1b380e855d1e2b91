"""Triton kernels. `ops.reference` says what each computes, and the modules of `ops.triton` launch them.

On Hopper and later they start before the kernel ahead of them has finished (`OVERLAP`). Until `gdc_wait` returns,
a kernel may read only weights, and write nothing; `overlap.run_alongside` is the one exception.
"""
