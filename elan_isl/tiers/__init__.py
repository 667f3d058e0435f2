"""Gloss tiers, generated tiers, and the provenance of each generated annotation.

A source tier holds the user's spans. A generated tier is one that elan-isl added. A cell is the annotation that a
child tier has for one span, as in ELAN's transcription table. A row is a header record's entry for one span.
"""
