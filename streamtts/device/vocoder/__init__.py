"""Turns the frames of all streams into audio."""
