"""The reference operations again, on Triton kernels."""
