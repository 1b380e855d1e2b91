"""The commands other than `serve` and `bench`."""
