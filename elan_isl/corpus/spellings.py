"""The [spellings] table of the settings file, in which * in a variant stands for any text."""

import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import translate


class Spellings(Mapping[str, str]):
    """The canonical gloss for each variant. Indexing also finds the glosses that a pattern matches.

    Args:
        glosses_by_variant: The table's entries.
        patterns: Those variants in which * is a wildcard. Where several match, the longest applies.
    """

    def __init__(self, glosses_by_variant: Mapping[str, str], patterns: Iterable[str] = ()) -> None:
        self._glosses_by_variant = glosses_by_variant
        self._canonical_glosses = set(glosses_by_variant.values())
        self.patterns = {
            pattern: re.compile(translate(pattern.replace("[", "[[]")))
            for pattern in sorted(patterns, key=len, reverse=True)
        }

    def find_variant(self, gloss: str) -> str | None:
        """Return the variant or pattern that applies to `gloss`. None applies to a canonical gloss."""
        if gloss in self._glosses_by_variant:
            return gloss
        if not gloss or gloss in self._canonical_glosses:
            return None
        return next((pattern for pattern, expression in self.patterns.items() if expression.match(gloss)), None)

    def __getitem__(self, gloss: str) -> str:
        variant = self.find_variant(gloss)
        if variant is None:
            raise KeyError(gloss)
        return self._glosses_by_variant[variant]

    def __iter__(self) -> Iterator[str]:
        return iter(self._glosses_by_variant)

    def __len__(self) -> int:
        return len(self._glosses_by_variant)
