"""Choosing the segmenter for each file of a run: the model's, or the bundled one adapted to the user's own spans."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from elan_isl.compute.resources import ComputeResources
from elan_isl.corpus.corpus_file import Recording
from elan_isl.options import DEFAULT_SEGMENTER_MINUTES, Convention
from elan_isl.results import Adaptation
from elan_isl.tasks.segmentation.adaptation import adapt_segmenter
from elan_isl.tasks.segmentation.conventions import infer_convention
from elan_isl.tasks.segmentation.network import Segmenter, load_bundled_segmenter

STROKE_MARGINS = (0.2, 0.2)
"""The shares of an isolated sign that are removed as the lift and the return of the hands."""


class SelectedSegmenter(NamedTuple):
    """A segmenter, and what it learned from the user's spans in this run."""

    segmenter: Segmenter
    learned_span_count: int = 0
    adaptation: Adaptation | None = None


class SegmenterSelector:
    """Selects segmenters. It adapts at most once for each convention.

    Args:
        model_segmenter: The segmenter of the model, if it has one.
        convention: The requested convention. It overrides a model's segmenter and spans that have another.
        recordings: All the tiers of the run that may have spans of the user's.
        resources: The hardware, cache and progress callback.
    """

    def __init__(
        self,
        model_segmenter: Segmenter | None,
        convention: Convention,
        recordings: Sequence[Recording],
        resources: ComputeResources,
    ) -> None:
        is_usable = model_segmenter and convention in (Convention.AUTO, model_segmenter.convention)
        self.model_segmenter = model_segmenter if is_usable else None
        """The model's segmenter, if it is the one that is selected."""
        self._convention = convention
        self._recordings = recordings
        self._resources = resources
        self._run_convention = infer_convention(recordings)
        self._adapted: dict[Convention, SelectedSegmenter] = {}

    def select_segmenter(self, file_recordings: Sequence[Recording]) -> SelectedSegmenter:
        """Return the segmenter for a file. The spans in its own `file_recordings` take precedence."""
        if self.model_segmenter:
            return SelectedSegmenter(self.model_segmenter)
        if self._convention is not Convention.AUTO:
            return self._adapt_bundled_segmenter(self._convention)
        convention, span_count = infer_convention(file_recordings) or self._run_convention or (Convention.TOUCHING, 0)
        return self._adapt_bundled_segmenter(convention)._replace(learned_span_count=span_count)

    def _adapt_bundled_segmenter(self, convention: Convention) -> SelectedSegmenter:
        if convention not in self._adapted:
            recordings = [recording for recording in self._recordings if _may_follow_convention(recording, convention)]
            bundled = load_bundled_segmenter(convention)
            # An inferred convention leaves word lists whole, since the rests in a fast one resemble transitions.
            if self._convention is Convention.STROKE:
                bundled = replace(bundled, margins=np.array(STROKE_MARGINS, np.float32))
            adapted, adaptation = adapt_segmenter(
                bundled, recordings, DEFAULT_SEGMENTER_MINUTES, self._resources, convention
            )
            self._adapted[convention] = SelectedSegmenter(adapted or bundled, adaptation=adaptation)
        return self._adapted[convention]


def _may_follow_convention(recording: Recording, convention: Convention) -> bool:
    inferred = infer_convention([recording])
    return inferred is None or inferred.convention is convention
