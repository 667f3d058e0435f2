"""Resolving the signer, hand, video and settings of each tier of one EAF."""

import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path

from elan_isl.corpus.glosses import apply_spellings, mark_placeholders
from elan_isl.corpus.settings import Rule, Settings, TierSettings, has_wildcard, matches_pattern
from elan_isl.corpus.video_lookup import VideoFinder
from elan_isl.corpus.video_selection import VideoSelector
from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import Annotation, Element, get_tier_name
from elan_isl.eaf.header_records import LabelTierKind
from elan_isl.eaf.media import LinkedVideo, find_video_links, get_link_file_name
from elan_isl.eaf.vocabulary import GlossFilter, Vocabulary
from elan_isl.errors import EafError
from elan_isl.options import HANDS_BY_ROLE, Articulator, Side
from elan_isl.regions import Region, SignerLocation
from elan_isl.tiers.context_tiers import find_context_tiers
from elan_isl.tiers.gloss_tiers import (
    are_hand_pair,
    find_gloss_tiers,
    find_matching_tiers,
    find_named_tiers,
    get_participant,
    infer_hand,
    infer_participant,
    may_be_generated,
    may_share_signer,
)
from elan_isl.tiers.label_tiers import LabelTier
from elan_isl.tiers.span_proposals import has_proposed_spans

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Recording:
    """One tier of one file, with its video."""

    path: Path
    digest: bytes
    """The hash of the file's content when it was read."""
    tier: str
    participant: str
    video: LinkedVideo
    annotations: tuple[Annotation, ...]
    """The tier's spans, with `spellings` applied."""
    side: Side | None = None
    hand: Articulator | None = None
    other_hand_annotations: tuple[Annotation, ...] = ()
    """The spans on the tier of the signer's other hand."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    """The canonical gloss for each spelling variant."""
    vocabulary: Vocabulary | None = None
    gloss_filter: GlossFilter = field(default_factory=GlossFilter)
    group_ids: Mapping[str, str] = field(default_factory=dict)
    """The group that `cluster` assigned to each span, by annotation id."""
    proposed_ids: frozenset[str] = frozenset()
    """The ids of the spans that `segment` proposed and whose boundaries are unedited."""
    placeholders: Sequence[str] = ()
    """The settings' patterns of values that name no sign."""
    empty_tier_names: Sequence[str] = ()
    """The file's tiers that have no annotations. Detection omits them, though a model may have examples from them."""
    region: Region | None = None
    context_annotations: tuple[Annotation, ...] = ()
    """The annotations of the signer's translation and mouthing tiers."""
    prefixes: Sequence[str] | None = None
    """The settings' prefixes that name a sign's type, or None to learn them from the glosses."""
    has_other_hand_tier: bool = False
    """Whether the file has a tier for the signer's other hand, even an empty one."""
    proposal_count: int = 0
    """The number of spans that `segment` proposed on the tier, including those that were moved or deleted since."""
    is_segmented: bool = False
    """Whether the spans' samples come from whole-video tracking, because the segmenter has run on the file."""
    idle_hand_ids: frozenset[str] = frozenset()
    """The ids of the spans that `review` left empty, because their sign was glossed on the other hand only."""

    @property
    def location(self) -> SignerLocation | None:
        """The setting that selects the signer among the people in the video."""
        return self.region or self.side

    @classmethod
    def from_video(
        cls,
        video: Path,
        annotations: Iterable[Annotation],
        spellings: Mapping[str, str],
        placeholders: Sequence[str] = (),
    ) -> "Recording":
        """Return a recording of `annotations` on a `video` that has no EAF, with `spellings` and `placeholders`.

        Its path is the video's, its time origin is 0, and its digest, tier and participant are empty.
        """
        return cls(
            path=video,
            digest=b"",
            tier="",
            participant="",
            video=LinkedVideo(video, 0),
            annotations=apply_spellings(mark_placeholders(annotations, placeholders), spellings),
            spellings=spellings,
            placeholders=placeholders,
        )


class CorpusFile:
    """One EAF with the settings that apply to it."""

    def __init__(
        self, document: Document, settings: Settings, finder: VideoFinder, media_dirs: Sequence[Path], rule_path: Path
    ) -> None:
        """Apply `settings` to `document`. `finder` searches `media_dirs` as well as the settings' directories.

        The rules are matched with `rule_path`, which for a copy is the path of its source.

        Raises:
            EafError: A rule names this file with no wildcard, but matches none of its tiers.
        """
        self.document = document
        self.settings = settings
        self.rules = settings.get_rules(rule_path)
        self.participants = {
            tier: get_participant(tier) or infer_participant(document, tier) for tier in document.tiers
        }
        self._video_selector = VideoSelector(
            document=document,
            finder=finder,
            media_directories=[*media_dirs, *settings.media_directories],
            settings_directory=(settings.path or document.path).parent,
        )
        self._digest = compute_document_digest(document)
        for rule in self.rules:
            if not has_wildcard(rule.file) and not any(self.is_covered_by(rule, tier) for tier in document.tiers):
                raise EafError(
                    f"rule {rule.number} of {settings.path} is for this file, but matches none of its tiers.\n"
                    '  Correct its "tier" or "participant".'
                )

    @property
    def video_names(self) -> tuple[str, ...]:
        """The file names of the linked videos."""
        return tuple(map(get_link_file_name, find_video_links(self.document.root)))

    def select_tiers(self, names: Sequence[str] = (), optional_names: Iterable[str] = ()) -> list[Element]:
        """Return the tiers in `names`, or else those in the settings, or else the detected gloss tiers.

        A name in `optional_names` may be missing from this file.
        """
        if names:
            return find_named_tiers(self.document, names, optional_names)
        if patterns := self.settings.tiers:
            return find_matching_tiers(
                self.document, lambda name: any(matches_pattern(name, pattern) for pattern in patterns)
            )
        return find_gloss_tiers(self.document)

    def select_context_tiers(self, tier: Element, patterns: Sequence[str] | None = None) -> list[Element]:
        """Return the context tiers of `tier` that match `patterns`, or else the settings, or else are detected."""
        if patterns is None:
            patterns = self.settings.context_tiers
        if patterns is None:
            return find_context_tiers(self.document, tier)
        return find_context_tiers(
            self.document, tier, lambda name: any(matches_pattern(name, pattern) for pattern in patterns)
        )

    def is_covered_by(self, rule: Rule, tier: Element) -> bool:
        """Return whether `rule` matches the name and participant of `tier`."""
        return rule.covers_tier(get_tier_name(tier), self.participants[tier])

    def get_tier_settings(self, tier: Element) -> TierSettings:
        """Merge the rules that match `tier`. A later rule overrides an earlier one."""
        matching_settings = (rule.tier_settings for rule in self.rules if self.is_covered_by(rule, tier))
        return reduce(TierSettings.merge_overrides, matching_settings, TierSettings())

    def select_video(self, tier: Element, override_path: Path | None = None) -> LinkedVideo:
        """Return the video of the signer of `tier`. `override_path` takes precedence over links and settings."""
        name = get_tier_name(tier)
        tier_settings = self.get_tier_settings(tier)
        video = self._video_selector.select_video(tier, self.participants[tier], tier_settings, override_path)
        logger.debug('%s: tier "%s" uses %s at offset %d ms', self.document.path, name, video.path, video.origin_ms)
        return video

    def build_recording(self, tier: Element, video: LinkedVideo, context_tiers: Sequence[str] | None = ()) -> Recording:
        """Return the recording of `tier` in `video`. `context_tiers` is as for `select_context_tiers`."""
        name = get_tier_name(tier)
        annotations = mark_placeholders(self.document.get_annotations(tier), self.settings.placeholders)
        other_hand_tier = self._find_other_hand_tier(tier)
        other_hand_annotations = [] if other_hand_tier is None else self.document.get_annotations(other_hand_tier)
        proposed_times = self.document.segment_record.tiers.get(name, {})
        accepted_rows = self.document.accepted_record.tiers.get(name, {})
        return Recording(
            path=self.document.path,
            digest=self._digest,
            tier=name,
            participant=self.participants[tier],
            video=video,
            annotations=apply_spellings(annotations, self.settings.spellings),
            side=self.get_tier_settings(tier).side,
            region=self.get_tier_settings(tier).region,
            hand=self._resolve_hand(tier, other_hand_tier),
            other_hand_annotations=apply_spellings(
                mark_placeholders(other_hand_annotations, self.settings.placeholders), self.settings.spellings
            ),
            proposal_count=len(proposed_times),
            has_other_hand_tier=other_hand_tier is not None,
            spellings=self.settings.spellings,
            placeholders=self.settings.placeholders,
            prefixes=self.settings.prefixes,
            empty_tier_names=[
                get_tier_name(other) for other in self.document.tiers if other.find("ANNOTATION") is None
            ],
            vocabulary=self.document.get_vocabulary(tier),
            gloss_filter=self.document.get_gloss_filter(tier),
            group_ids=LabelTier(self.document, tier, LabelTierKind.GROUP).get_group_ids(),
            proposed_ids=frozenset(span.id for span in annotations if proposed_times.get(span.id) == span.times),
            is_segmented=has_proposed_spans(self.document),
            idle_hand_ids=frozenset(span_id for span_id, row in accepted_rows.items() if row.is_idle_hand),
            context_annotations=tuple(
                annotation
                for context_tier in self.select_context_tiers(tier, context_tiers)
                for annotation in self.document.get_annotations(context_tier)
            ),
        )

    def _get_declared_hand(self, tier: Element) -> Articulator | None:
        return self.get_tier_settings(tier).hand or infer_hand(tier)

    def _resolve_hand(self, tier: Element, other_hand_tier: Element | None) -> Articulator | None:
        """Return the hand of `tier`, as left or right if the dominant hand is known."""
        hand = self._get_declared_hand(tier)
        if not hand and other_hand_tier is not None and (other_hand := self._get_declared_hand(other_hand_tier)):
            hand = other_hand.other
        dominant_hand = self.get_tier_settings(tier).dominant_hand
        if hand in HANDS_BY_ROLE and dominant_hand:
            return dominant_hand if hand is Articulator.DOMINANT else dominant_hand.other
        return hand

    def _find_other_hand_tier(self, tier: Element) -> Element | None:
        """Search all tiers, so that a span's clip does not depend on which tiers are selected."""
        candidates = [
            other for other in self.document.tiers if not may_be_generated(other) and self.are_paired(tier, other)
        ]
        return max(
            candidates,
            key=lambda other: (are_hand_pair(tier, other), bool(self._get_declared_hand(other))),
            default=None,
        )

    def are_paired(self, tier: Element, other: Element) -> bool:
        """Return whether `tier` and `other` are the two hands of one signer, by their settings or else their names."""
        settings = self.get_tier_settings(tier)
        other_settings = self.get_tier_settings(other)
        if _are_conflicting(settings.location, other_settings.location):
            return False
        if _are_conflicting(settings.video, other_settings.video):
            return False
        if settings.hand and other_settings.hand:
            return settings.hand.other is other_settings.hand and may_share_signer(tier, other)
        return are_hand_pair(tier, other)


def compute_document_digest(document: Document) -> bytes:
    """Return a hash of the content of `document`, which reveals a later change to the file."""
    return hashlib.sha256(document.content).digest()


def _are_conflicting(first: object, second: object) -> bool:
    return bool(first and second and first != second)


def get_configured_prefixes(recordings: Iterable[Recording]) -> list[str] | None:
    """Return the union of the `prefixes` settings of `recordings`, or None if none of them has that setting."""
    settings = [recording.prefixes for recording in recordings if recording.prefixes is not None]
    return sorted({prefix for prefixes in settings for prefix in prefixes}) if settings else None
