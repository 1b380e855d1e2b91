"""Spells English out for a model that reads letters only."""
