"""Graphs, compilation and kernels. Knows nothing of speech."""
