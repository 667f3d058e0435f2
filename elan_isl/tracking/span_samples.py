"""Applying a function to the samples of selected spans."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from elan_isl.compute.resources import ComputeResources
from elan_isl.corpus.corpus_file import Recording
from elan_isl.errors import Skip, VideoError
from elan_isl.options import ignore_progress
from elan_isl.spans import Clip
from elan_isl.tracking.chunk_samples import extract_samples
from elan_isl.tracking.sample_format import Samples
from elan_isl.tracking.span_clips import extract_spans

SpanKey = tuple[Recording, str]
"""A recording and an annotation id."""
Result = TypeVar("Result")


def map_span_samples(
    function: Callable[[Samples], Result], keys: Sequence[SpanKey], resources: ComputeResources
) -> dict[SpanKey, Result]:
    """Return `function` of the sample of each of `keys` that has one, without holding all samples in memory.

    A sample comes from the cache of `resources`, or else is tracked. No progress is reported.
    """
    if not keys:
        return {}
    silent_resources = replace(resources, progress=ignore_progress)
    key_set = set(keys)

    def extract_results(
        clips: list[Clip], video_paths: Mapping[str, Path]
    ) -> Iterator[tuple[Clip, Result | Skip | VideoError]]:
        for clip, sample in extract_samples(clips, video_paths, silent_resources):
            yield clip, sample if isinstance(sample, Skip | VideoError) else function(sample)

    recordings = list(dict.fromkeys(recording for recording, _ in keys))
    extracted = extract_spans(
        recordings, extract_results, silent_resources, lambda span: (span.recording, span.annotation.id) in key_set
    )
    return {
        (span.recording, span.annotation.id): value
        for span, value in extracted.results.items()
        if not isinstance(value, Skip)
    }
