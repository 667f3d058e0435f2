"""A second copy of the record of guesses, outside the header, because some tools discard header properties.

It is the description of a controlled vocabulary that has no entries and that no tier uses.
"""

from elan_isl.eaf.editing import add_child, add_section, remove_element
from elan_isl.eaf.elements import Element, find_by_attribute, has_multilingual_vocabularies

GUESS_VOCABULARY_ID = "elan-isl.guesses"
LANGUAGE_LABEL = "undetermined (elan-isl)"


def read_guess_backup(root: Element) -> str | None:
    """Return the serialized record that `write_guess_backup` stored in `root`, or None if there is none."""
    vocabulary = _find_vocabulary(root)
    if vocabulary is None:
        return None
    return vocabulary.get("DESCRIPTION") or vocabulary.findtext("DESCRIPTION", "")


def write_guess_backup(root: Element, serialized_record: str | None) -> None:
    """Store `serialized_record` in `root`. If it is None, remove the backup and the language that was added for it."""
    if read_guess_backup(root) == serialized_record:
        return
    if (vocabulary := _find_vocabulary(root)) is not None:
        remove_element(vocabulary)
    if serialized_record is None:
        for language in filter(is_guess_backup_element, root.findall("LANGUAGE")):
            if find_by_attribute(root, ".//*", "LANG_REF", language.get("LANG_ID", "")) is None:
                remove_element(language)
    elif has_multilingual_vocabularies(root):
        language_id = _ensure_language(root)
        vocabulary = add_section(root, "CONTROLLED_VOCABULARY", CV_ID=GUESS_VOCABULARY_ID)
        add_child(vocabulary, "DESCRIPTION", LANG_REF=language_id).text = serialized_record
    else:
        add_section(root, "CONTROLLED_VOCABULARY", CV_ID=GUESS_VOCABULARY_ID, DESCRIPTION=serialized_record)


def is_guess_backup_element(element: Element) -> bool:
    """Return whether `element` is a vocabulary or a language that `write_guess_backup` added."""
    return element.get("CV_ID") == GUESS_VOCABULARY_ID or element.get("LANG_LABEL") == LANGUAGE_LABEL


def _find_vocabulary(root: Element) -> Element | None:
    return find_by_attribute(root, "CONTROLLED_VOCABULARY", "CV_ID", GUESS_VOCABULARY_ID)


def _ensure_language(root: Element) -> str:
    """Return the id of a declared language, which the schema requires of a description."""
    language = root.find("LANGUAGE")
    if language is None:
        language = add_section(root, "LANGUAGE", LANG_ID="und", LANG_LABEL=LANGUAGE_LABEL)
    return language.get("LANG_ID", "")
