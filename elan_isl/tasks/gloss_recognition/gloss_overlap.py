"""Detecting a model whose glosses follow another convention than the corpus's."""

from elan_isl.results import Caution
from elan_isl.tasks.gloss_recognition.examples import Examples


def check_gloss_overlap(model_examples: Examples, corpus_examples: Examples) -> Caution | None:
    """Return a caution if `model_examples` and `corpus_examples` both have glosses, and have none in common."""
    model_glosses = {sign.gloss for sign in model_examples.signs}
    corpus_glosses = {sign.gloss for sign in corpus_examples.signs if sign.gloss}
    are_disjoint = model_glosses and corpus_glosses and model_glosses.isdisjoint(corpus_glosses)
    return Caution.NO_MATCHING_GLOSS if are_disjoint else None
