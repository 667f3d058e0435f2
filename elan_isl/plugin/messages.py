"""Translation of library messages for ELAN users, who can pass neither Python arguments nor command-line flags."""

import re

from elan_isl.errors import replace_parameter_names

REMEDY_REPLACEMENTS = {
    r"Gloss a few signs in ELAN .*\n.*`model`.*": (
        "Gloss a few signs on the input tier (one example of each is enough), or choose a model file. Then press Start."
    ),
    r"Pass `media_dirs` with (the directory (that contains it|of the right one))": r"Add \1 to `media_dirs`",
    r"Gloss one example, or search with `like`": "Choose a tier or a model that has it, or clear the gloss",
    r", or pass it to `media_dirs`": "",
    r", or set `device` to cpu": "",
    r"Run again with a smaller `jobs`": "Close other programs, and press Start again",
    r"Give one from .* means 80%": "Set it with the slider",
    r" \(elan-isl check [^)]*\)": "",
    r"try again\. Or, on another computer, run\n.*pip download.*\n.*": "run elan-isl install-plugin again.",
}
"""A regular expression for each remedy that cannot be followed in ELAN as it is worded, and its replacement."""
PARAMETER_TERMS = {
    "model": "model file",
    "precision": "the precision slider",
    "media_dirs": '"media_dirs" in elan-isl.toml',
    "tiers": '"tiers" in elan-isl.toml',
}


def translate_message(message: str) -> str:
    """Return `message` with its remedies and backticked parameter names expressed as ELAN's fields or as settings."""
    for pattern, replacement in REMEDY_REPLACEMENTS.items():
        message = re.sub(pattern, replacement, message)
    return replace_parameter_names(message, PARAMETER_TERMS)
