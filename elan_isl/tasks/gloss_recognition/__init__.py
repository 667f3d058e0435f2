"""Gloss recognition: embedding spans, ranking glosses and calibrating probabilities."""
