"""From the caller's text to segments that a model can speak."""
