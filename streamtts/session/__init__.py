"""Turns: speaking them, and pacing them to their listeners. Knows no protocol and no model."""
