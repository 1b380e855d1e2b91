"""Higgs Audio v3, and nano, which shares its architecture."""
