"""Starts the two wings, in one process or in several, and watches them."""
