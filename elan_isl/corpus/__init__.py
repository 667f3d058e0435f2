"""Reading EAF files and settings into recordings: the spans of one tier, with their signer and video."""
