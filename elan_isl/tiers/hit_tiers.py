"""Writing the hits of a search to a time-aligned tier. An earlier one is never changed, since it may be reviewed."""

from collections.abc import Sequence
from itertools import count

from elan_isl.eaf.document import Document
from elan_isl.eaf.editing import add_section, set_annotation_value
from elan_isl.eaf.elements import Annotation, get_tier_name, iter_annotations
from elan_isl.eaf.header_records import HITS_TYPE_ID, format_annotator
from elan_isl.results import Hit
from elan_isl.spans import TimeInterval
from elan_isl.tiers.gloss_tiers import SIMILAR_NAME_PATTERN, SIMILAR_TIER, get_participant
from elan_isl.tiers.span_proposals import SpanWriter


def build_hit_annotation(rank: int, hit: Hit) -> Annotation:
    """Return the annotation that marks `hit` with its `rank` and similarity, such as "3: 0.82"."""
    return Annotation("", f"{rank}: {hit.likeness:.2f}", hit.span.start_ms, hit.span.end_ms)


class HitWriter(SpanWriter):
    """A revision of `document` that adds tiers of hits."""

    def __init__(self, document: Document) -> None:
        super().__init__(document, ())

    def write_hits(self, hits: Sequence[Annotation], participant: str) -> str:
        """Add a tier for `participant` with the disjoint `hits`, unless there is such a tier, and return its name."""
        hits = sorted(hits, key=lambda hit: hit.times)
        for tier in self.document.tiers:
            if SIMILAR_NAME_PATTERN.fullmatch(get_tier_name(tier)) and get_participant(tier) == participant:
                existing_hits = sorted((span.times, span.value) for span in self.document.get_annotations(tier))
                if existing_hits == [(hit.times, hit.value) for hit in hits]:
                    return get_tier_name(tier)

        self._ensure_alignable_type(HITS_TYPE_ID)
        used_names = set(map(get_tier_name, self.root.iterfind("TIER")))
        names = (f"{SIMILAR_TIER}-{number}" if number else SIMILAR_TIER for number in count())
        name = next(name for name in names if name not in used_names)
        attributes = {"ANNOTATOR": format_annotator(""), "LINGUISTIC_TYPE_REF": HITS_TYPE_ID, "TIER_ID": name}
        tier = self.declare_change(add_section(self.root, "TIER", **attributes))
        if participant:
            tier.set("PARTICIPANT", participant)
        self._add_spans(tier, [TimeInterval(*hit.times) for hit in hits])
        for span, hit in zip(iter_annotations(tier), hits, strict=True):
            set_annotation_value(span, hit.value)
        return name
