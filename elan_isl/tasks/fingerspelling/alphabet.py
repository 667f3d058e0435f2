"""The letters that the network recognizes, and their notation in glosses."""

import re

LETTERS = "abcdefghiklmnopqrstuvwy"
"""The static letters. J, X and Z involve movement, and are not in the training data."""
LIMITATIONS_MESSAGE = "J, X and Z move and cannot be read, and a doubled letter is read once."


def format_letters(letters: str) -> str:
    """Return `letters` in the notation of the Signs of Ireland corpus, such as "d.o.g." for "dog"."""
    return "".join(f"{letter}." for letter in letters)


def parse_letter(gloss: str) -> str:
    """Return the lowercase letter that a `gloss` such as "A" or "a." names, or "" for any other gloss."""
    match = re.fullmatch(r"\s*([A-Za-z])\.?\s*", gloss)
    return match[1].lower() if match else ""
