"""Comparison of spans by their embeddings: search, clustering and the gloss audit."""
