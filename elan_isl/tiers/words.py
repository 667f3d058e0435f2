"""Splitting text into comparable words."""

import re
import unicodedata

# Chinese and Japanese have no spaces, so each ideograph counts as a word.
WORD_PATTERN = re.compile(r"[\u4e00-\u9fff]|[^\W_\u4e00-\u9fff]+")
NON_ASCII_PATTERN = re.compile(r"[^\x00-\x7f]")


def split_words(text: str) -> list[str]:
    """Return the words of `text`, in lower case and without accents."""
    characters = unicodedata.normalize("NFKD", text.casefold())
    return WORD_PATTERN.findall(NON_ASCII_PATTERN.sub(_remove_mark, characters))


def _remove_mark(match: re.Match[str]) -> str:
    return "" if unicodedata.category(match[0]).startswith("M") else match[0]
