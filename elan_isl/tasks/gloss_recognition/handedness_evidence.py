"""Collecting whether the examples of a gloss, in the run's files or in the model, are one-handed or two-handed."""

from collections import defaultdict
from collections.abc import Mapping, Set

import numpy as np

from elan_isl.compute.resources import ComputeResources
from elan_isl.corpus.glosses import get_training_gloss
from elan_isl.eaf.elements import Annotation
from elan_isl.errors import Skip
from elan_isl.spans import Sign
from elan_isl.tasks.gloss_recognition.embedding import EmbeddingResult
from elan_isl.tasks.gloss_recognition.examples import find_overlapping_examples
from elan_isl.tasks.gloss_recognition.handedness import estimate_two_handed_probability
from elan_isl.tasks.gloss_recognition.model_file import Model, iterate_model_samples
from elan_isl.tracking.hand_activity import measure_hand_activity
from elan_isl.tracking.span_samples import SpanKey, map_span_samples

MAX_EXAMPLES_PER_GLOSS = 12


class HandednessEvidence:
    """The probability of being two-handed for a few examples of each gloss. Those of the run's files come first.

    Args:
        glosses: The glosses whose examples are needed.
        embedded: The spans of the run.
        twins: The span on the other hand's tier that marks the same sign, for each span that has one.
        model: The source of further examples. It stores their samples, but not whether both tiers had their gloss.
        resources: The hardware and the cache of samples.

    Attributes:
        doubling_recordings: The recordings in which the user types two-handed signs on both tiers.
    """

    def __init__(
        self,
        glosses: Set[str],
        embedded: EmbeddingResult,
        twins: Mapping[SpanKey, Annotation],
        model: Model,
        resources: ComputeResources,
    ) -> None:
        signs = {
            (span.recording, span.annotation.id): span.sign
            for span in embedded.spans
            if span.sign.gloss and not isinstance(span.outcome, Skip)
        }
        doubled_keys = {key for key in signs if key in twins and get_training_gloss(twins[key]) == signs[key].gloss}
        self.doubling_recordings = {recording for recording, _ in doubled_keys}
        model_signs = [sign for sign in model.examples.signs if sign.gloss in glosses]
        # The files may have a newer version of a model's example.
        overlaps = find_overlapping_examples(model_signs, [*signs.values(), *embedded.doubted_signs])
        sources: list[tuple[SpanKey | None, Sign]] = [
            (key, sign) for key, sign in signs.items() if sign.gloss in glosses
        ]
        sources += [(None, sign) for sign, rows in zip(model_signs, overlaps, strict=True) if not len(rows)]
        # A sign that is typed on both tiers is one example.
        sources_by_gloss: dict[str, dict[object, tuple[SpanKey | None, Sign]]] = defaultdict(dict)
        for key, sign in sources:
            if len(sources_by_gloss[sign.gloss]) < MAX_EXAMPLES_PER_GLOSS:
                sources_by_gloss[sign.gloss].setdefault(sign.identity, (key, sign))
        sources = [source for gloss_sources in sources_by_gloss.values() for source in gloss_sources.values()]

        self._probabilities: dict[str, dict[object, float]] = defaultdict(dict)
        for key, sign in sources:
            if key in doubled_keys:
                self._probabilities[sign.gloss][sign.identity] = 1
        single_keys = [key for key, _ in sources if key and key not in doubled_keys]
        for key, activity in map_span_samples(measure_hand_activity, single_keys, resources).items():
            probability = estimate_two_handed_probability(activity, (), key[0] in self.doubling_recordings)
            self._probabilities[signs[key].gloss][signs[key].identity] = probability
        for sign, sample in iterate_model_samples(model, [sign for key, sign in sources if not key]):
            if np.isfinite(sample["points"]).any():
                probability = estimate_two_handed_probability(measure_hand_activity(sample))
                self._probabilities[sign.gloss][sign.identity] = probability

    def get_example_probabilities(self, sign: Sign) -> list[float]:
        """Return the probability for each example of the gloss of `sign`, other than `sign` itself."""
        return [value for identity, value in self._probabilities[sign.gloss].items() if identity != sign.identity]
