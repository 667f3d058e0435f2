"""Inferring from the video which hand a tier named "dominant" or "non-dominant" describes."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

from elan_isl.compute.resources import ComputeResources
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.hand_tiers import compute_sign_intervals
from elan_isl.options import HANDS_BY_ROLE, Articulator
from elan_isl.tracking.hand_activity import HandActivity, infer_dominant_hand, measure_hand_activity
from elan_isl.tracking.span_samples import map_span_samples

logger = logging.getLogger(__name__)

MAX_PROBE_SPAN_COUNT = 40
MIN_LEAD_MARGIN = 3
"""The dominant hand must lead in this many more spans than the other, since a wrong hand makes wrong examples."""


def infer_tier_sides(recordings: Sequence[Recording], resources: ComputeResources) -> dict[Recording, Articulator]:
    """Return left or right for each of `recordings` that needs a side, lacks one, and whose video clearly shows it.

    A side is needed where the two hands make different signs at once. Tracking uses `resources`.
    """
    probes = {recording: probe for recording in recordings if (probe := build_side_probe(recording))}
    keys = [(probe, span.id) for probe in probes.values() for span in probe.annotations]
    activities = map_span_samples(measure_hand_activity, keys, resources)
    sides = {}
    for recording, probe in probes.items():
        probe_keys = ((probe, span.id) for span in probe.annotations)
        if side := infer_tier_side(recording, (activities[key] for key in probe_keys if key in activities)):
            sides[recording] = side
    return sides


def infer_tier_side(recording: Recording, probe_activities: Iterable[HandActivity]) -> Articulator | None:
    """Return left or right for `recording`, or None if `probe_activities`, from its probe's spans, do not show it."""
    hand = infer_dominant_hand([activity.leading_hand for activity in probe_activities], MIN_LEAD_MARGIN)
    logger.debug('%s: the dominant hand for tier "%s" is %s', recording.path, recording.tier, hand)
    return hand.other if hand and recording.hand is Articulator.NON_DOMINANT else hand


def build_side_probe(recording: Recording) -> Recording | None:
    """Return evenly spaced spans of the dominant tier, to track with both hands. None if `recording` needs no side."""
    if recording.hand not in HANDS_BY_ROLE:
        return None
    intervals = compute_sign_intervals(recording.annotations, recording.other_hand_annotations)
    if not any(interval.one_handed for interval in intervals):
        return None
    is_dominant = recording.hand is Articulator.DOMINANT
    spans = recording.annotations if is_dominant else recording.other_hand_annotations
    step = len(spans) // MAX_PROBE_SPAN_COUNT + 1
    return replace(recording, annotations=spans[::step], other_hand_annotations=(), hand=None)
