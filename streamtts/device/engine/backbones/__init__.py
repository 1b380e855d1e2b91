"""Backbones own the KV cache: embeddings in, hidden states out."""
