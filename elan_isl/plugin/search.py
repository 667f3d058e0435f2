"""The recognizer "find similar signs"."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from elan_isl.commands.run_context import RunContext
from elan_isl.commands.search import search_recording
from elan_isl.commands.search_queries import build_query
from elan_isl.corpus.bare_videos import is_video
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.glosses import normalize_gloss
from elan_isl.corpus.paths import InputPaths
from elan_isl.corpus.signer_tiers import SignerCorpus
from elan_isl.errors import ElanIslError
from elan_isl.options import DEFAULT_HIT_COUNT
from elan_isl.plugin.eaf_lookup import read_recording
from elan_isl.plugin.pipe import Pipe
from elan_isl.plugin.protocol import Tiers, read_optional_spans
from elan_isl.reports.video_damage import format_unreadable_video
from elan_isl.tiers.gloss_tiers import SIMILAR_TIER
from elan_isl.tiers.hit_tiers import build_hit_annotation

MAX_QUERY_SPANS = 10
SPANS_ONLY_SCOPE = "spans"
UNUSABLE_QUERY_MESSAGE = "The selection cannot be searched for.\n  Select one sign, from its start to its end."
SELECTION_HINT = "Select one sign, choose Selections for that input, and press +"


def recognize(context: RunContext, parameters: Mapping[str, str], pipe: Pipe) -> Tiers:
    """Return a tier of the signs that look most like the selection or the gloss in `parameters`."""
    limit = _parse_limit(parameters.get("limit"))
    gloss = normalize_gloss(parameters.get("gloss", ""))
    # ELAN remembers the selections of an earlier run, so a typed gloss takes precedence.
    query_spans = () if gloss else read_optional_spans(parameters.get("sign"))
    if not gloss and not query_spans:
        raise ElanIslError(f"There is no sign to search for.\n  {SELECTION_HINT}. Or type a gloss.")
    if len(query_spans) > MAX_QUERY_SPANS:
        raise ElanIslError(f"{len(query_spans)} spans were given as the sign to search for.\n  {SELECTION_HINT}.")
    spans = read_optional_spans(parameters.get("spans"))
    recording = _add_saved_translations(read_recording(parameters, pipe, spans or query_spans))
    model = context.load_model(parameters.get("model"), [recording])
    sign = gloss or build_query(context, [replace(recording, annotations=query_spans)], model, UNUSABLE_QUERY_MESSAGE)
    spans_only = bool(spans) and parameters.get("scope") == SPANS_ONLY_SCOPE
    searched_recording = recording if spans else replace(recording, annotations=())
    report = search_recording(context, searched_recording, sign, model, limit, spans_only)
    if not report.hits:
        raise context.build_error(
            "There is no other sign to compare it with.\n  Check that the video shows the signer's hands.",
            report.skipped,
        )
    pipe.send_message(
        "INFO",
        f"Compared {report.span_count} spans, and {report.stretch_ms / 1000:.0f} s of video with none. "
        "Likeness is 1 for the same picture, about 0 if unrelated.",
    )
    pipe.send_skip_warnings(report.skipped)
    for failure in report.failures:
        pipe.send_message("WARNING", f"Only the spans were searched: {failure.message}")
    if report.unreadable_ms:
        pipe.send_message("WARNING", format_unreadable_video(report.unreadable_ms))
    hits = [build_hit_annotation(rank, hit) for rank, hit in enumerate(report.hits, 1)]
    return {SIMILAR_TIER: sorted(hits, key=lambda hit: hit.times)}


def _add_saved_translations(recording: Recording) -> Recording:
    """In a file that has only translations, their tier identifies the signer, and is not its own context."""
    if recording.tier or recording.context_annotations or is_video(recording.path):
        return recording
    with suppress(ElanIslError):  # The signer is ambiguous, so no translation is known to be theirs.
        signers = SignerCorpus(InputPaths([recording.path], ()), (), ()).read_signers(recording.path, None)
        if len({signer.participant for signer in signers}) == 1:
            return replace(recording, context_annotations=signers[0].context_annotations)
    return recording


def _parse_limit(text: str | None) -> int:
    try:
        return max(1, int(float(text or DEFAULT_HIT_COUNT)))
    except (ValueError, OverflowError) as error:
        raise ElanIslError(f'"{text}" is not a number of signs.\n  Set it with the slider.') from error
