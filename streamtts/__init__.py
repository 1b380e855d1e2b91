"""A real-time text-to-speech server."""
