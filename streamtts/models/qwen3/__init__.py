"""Qwen3-TTS, the 12 Hz models."""
