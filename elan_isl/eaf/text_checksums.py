"""The salted checksums that header records store instead of text, so that no text outlives its last annotation.

A checksum is resolved by searching the document for a text that has it. One that no text has is discarded by the next
save, since it would still confirm a guess at the text.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Set

from elan_isl.eaf.elements import Element, get_annotation_value, get_tier_name, iter_annotations, normalize_text

# ELAN's "Copy Tier" and "Change Parent of Tier" append this suffix to the name, and assign new annotation ids.
COPIED_TIER_SUFFIX_PATTERN = re.compile(r"-cp\d*$")
REMOVED_TEXT = "\0"
"""Replaces a recorded text that the document no longer has. XML cannot contain it, so it equals no annotation."""
SEPARATOR_PATTERN = re.compile(rf"[\s_.:/\-\u2010-\u2015{REMOVED_TEXT}]")


def fold_spelling(text: str) -> str:
    """Return `text` without case and word separators, which a change of glossing conventions replaces."""
    return SEPARATOR_PATTERN.sub("", normalize_text(text).casefold()) or text


def compute_salt(root: Element) -> str:
    """Return a salt for the document `root`. It is not random, so that equal runs write equal files."""
    times = (slot.get("TIME_VALUE", "") for slot in root.iter("TIME_SLOT"))
    return _compute_digest("", " ".join(times))


def encode_text(text: str, salt: str) -> str:
    """Return the word count of `text`, its checksum and that of its folded spelling, or "" if `text` is empty."""
    if not text:
        return ""
    return f"{len(text.split())}:{_compute_digest(salt, text)}:{_compute_digest(salt, fold_spelling(text))}"


def resolve_checksums(checksums: Set[str], salt: str, root: Element) -> dict[str, str]:
    """Map each of `checksums`, which `encode_text` computed with `salt`, to its text in the document `root`.

    A text that remains only in another spelling becomes `REMOVED_TEXT` followed by that spelling, so that it matches
    only through `fold_spelling`. A text that is absent becomes `REMOVED_TEXT`.
    """
    fields = {checksum: checksum.split(":") for checksum in checksums if checksum}
    texts = _collect_texts(root)
    texts_by_digest = {_compute_digest(salt, text): text for text in texts}
    word_counts = {int(count) for count, digest, _ in fields.values() if digest not in texts_by_digest}
    spellings_by_digest = {}
    if word_counts:
        # ELAN joins the values of merged spans with a space.
        for text in sorted({*texts, *_iter_word_sequences(texts, word_counts)}):
            texts_by_digest.setdefault(_compute_digest(salt, text), text)
            spellings_by_digest[_compute_digest(salt, fold_spelling(text))] = text
    return {"": ""} | {
        checksum: texts_by_digest.get(digest, REMOVED_TEXT + spellings_by_digest.get(folded_digest, ""))
        for checksum, (_, digest, folded_digest) in fields.items()
    }


def has_absent_text(texts: Iterable[str], root: Element) -> bool:
    """Return whether any of `texts` is no longer in the document `root`, in any spelling."""
    checksums = {encode_text(text, "") for text in texts if not text.startswith(REMOVED_TEXT)}
    return bool(checksums) and REMOVED_TEXT in resolve_checksums(checksums, "", root).values()


def _compute_digest(salt: str, text: str) -> str:
    return hashlib.sha256(f"{salt}{text}".encode()).hexdigest()[:12]


def _collect_texts(root: Element) -> set[str]:
    """Return the annotation values, the linked vocabulary entry ids and the tier names in `root`."""
    annotations = list(iter_annotations(root))
    tier_names = set(map(get_tier_name, root.iterfind("TIER")))
    return {
        *map(normalize_text, set(map(get_annotation_value, annotations))),
        *(annotation.get("CVE_REF", "") for annotation in annotations),
        *tier_names,
        *(COPIED_TIER_SUFFIX_PATTERN.sub("", name) for name in tier_names),
    }


def _iter_word_sequences(texts: Iterable[str], word_counts: Set[int]) -> Iterator[str]:
    for words in map(str.split, texts):
        for word_count in word_counts:
            yield from (" ".join(words[start : start + word_count]) for start in range(len(words) - word_count + 1))
