"""A module for each protocol (`native`, `cartesia`, `elevenlabs`, `openai`), and what they share."""
