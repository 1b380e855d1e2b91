"""The continuously batched decode loop. It never names a model family."""
