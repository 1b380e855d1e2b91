"""The reference operations again, on Numba kernels."""
