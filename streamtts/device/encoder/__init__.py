"""Turns a clip to clone into the model's voice prompt."""
