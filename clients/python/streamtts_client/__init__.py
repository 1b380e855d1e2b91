"""The streamtts SDK."""
