"""The model's operations, as a PyTorch reference and as kernels, and graphs. Knows nothing of speech."""
