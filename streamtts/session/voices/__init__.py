"""Named voices: where they are kept, and how a name becomes a reference."""
