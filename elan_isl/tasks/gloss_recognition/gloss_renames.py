"""Updates a model's glosses after they were renamed in a controlled vocabulary, or merged in the settings."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.gloss_languages import select_label_vocabularies
from elan_isl.corpus.glosses import is_doubted_gloss, normalize_gloss
from elan_isl.eaf.vocabulary import Vocabulary
from elan_isl.spans import Sign
from elan_isl.tasks.gloss_recognition.model_file import Model

logger = logging.getLogger(__name__)


def apply_gloss_renames(model: Model, recordings: Sequence[Recording]) -> Model:
    """Return `model` with its examples relabeled by the current vocabularies and spellings of `recordings`.

    Examples whose gloss is a placeholder or has a question mark are removed.
    """
    # Many recordings share one table, so the tables are deduplicated before they are merged.
    spelling_tables = {id(recording.spellings): recording.spellings for recording in recordings}
    stored_glosses = {sign.gloss for sign in model.examples.signs}
    stored_gloss_by_entry = {sign.entry: sign.gloss for sign in model.examples.signs if sign.entry}
    new_gloss_by_entry: dict[str, str] = {}
    for vocabulary in select_label_vocabularies(recordings).values():
        new_gloss_by_entry |= _find_current_glosses(stored_gloss_by_entry, vocabulary)
    logger.debug("%d glosses of the model are entries of a controlled vocabulary.", len(new_gloss_by_entry))
    glosses = stored_glosses.union(new_gloss_by_entry.values())
    gloss_by_variant = {
        gloss: table[gloss] for table in spelling_tables.values() for gloss in glosses if gloss in table
    }

    def rename_sign(sign: Sign) -> Sign:
        if sign.entry in new_gloss_by_entry:
            sign = replace(sign, gloss=new_gloss_by_entry[sign.entry])
        if sign.gloss in gloss_by_variant:
            sign = replace(sign, gloss=gloss_by_variant[sign.gloss], entry="")
        return sign

    signs = [rename_sign(sign) for sign in model.examples.signs]
    placeholders = list({pattern for recording in recordings for pattern in recording.placeholders})
    doubted_glosses = {gloss for gloss in {sign.gloss for sign in signs} if is_doubted_gloss(gloss, placeholders)}
    examples = replace(model.examples, signs=signs)
    if doubted_glosses:
        examples = examples.select_rows([sign.gloss not in doubted_glosses for sign in signs])
    return replace(model, examples=examples)


def _find_current_glosses(stored_gloss_by_entry: Mapping[str, str], vocabulary: Vocabulary) -> dict[str, str]:
    """Return the gloss that `vocabulary` now has for each stored entry, which may be renamed or in another language.

    If most of the common entries were renamed, nothing is returned: `vocabulary` is then an unrelated one that
    happens to have the same name and entry ids.
    """
    entries = ((vocabulary.get_entry_key(entry_id), gloss) for entry_id, gloss in vocabulary.glosses.items())
    common = {key: normalize_gloss(gloss) for key, gloss in entries if key in stored_gloss_by_entry}
    renamed_count = sum(
        gloss != vocabulary.translate_gloss(stored_gloss_by_entry[key]) for key, gloss in common.items()
    )
    return {key: gloss for key, gloss in common.items() if gloss} if 2 * renamed_count <= len(common) else {}
