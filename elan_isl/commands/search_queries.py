"""Building the query of a search: from a span, an interval or a clip, or from the examples of glosses."""

import difflib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from elan_isl.commands.run_context import RunContext
from elan_isl.corpus.bare_videos import is_video
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.paths import InputPaths
from elan_isl.corpus.settings import has_wildcard, matches_pattern_ignoring_case
from elan_isl.corpus.signer_tiers import SignerCorpus
from elan_isl.eaf.elements import Annotation
from elan_isl.errors import ElanIslError
from elan_isl.options import StrPath
from elan_isl.spans import format_time
from elan_isl.tasks.gloss_recognition.examples import concatenate_streams
from elan_isl.tasks.gloss_recognition.model_file import Model
from elan_isl.tasks.segmentation.dictionary_clips import read_dictionary_clips
from elan_isl.tasks.similarity.search import Query
from elan_isl.tasks.similarity.search_index import TierIndex, build_tier_indexes, load_index
from elan_isl.tiers.gloss_tiers import quote_names


def check_query(like: Path | None, at_ms: int | None, end_ms: int | None, glosses: Sequence[str]) -> None:
    """Raise ElanIslError unless either `glosses`, or `like` with `at_ms` and `end_ms`, identify what to search for."""
    if bool(like) == bool(glosses):
        raise ElanIslError(
            "it is not clear which sign to search for.\n  Pass either `like`, with an EAF or a clip, or `gloss`."
        )
    if like and not os.path.isfile(like):
        raise ElanIslError(f'cannot find "{like}".\n  Pass `like` an EAF, together with `at_ms`, or a clip.')
    if end_ms is not None and (not like or at_ms is None or not 0 <= at_ms < end_ms):
        raise ElanIslError("`end_ms` is not after a start.\n  Pass `like` with `at_ms`, and a later end.")
    if like and is_video(like) and at_ms is not None and end_ms is None:
        raise ElanIslError(
            f"{like}: is a video, so it has no span at that time.\n"
            "  Add `end_ms`, or pass no time to use the whole video as a clip of one sign."
        )
    if like and not is_video(like) and at_ms is None:
        raise ElanIslError(f"{like}: needs the time of a sign.\n  Add `at_ms`.")


def build_like_query(
    context: RunContext,
    like: Path,
    at_ms: int | None,
    end_ms: int | None,
    tiers: Sequence[str],
    media_dirs: Sequence[StrPath],
    model: Model,
) -> Query:
    """Return the query for one example. `context` is the run, and the other arguments are as for `search`."""
    paths = InputPaths([like], ())
    if at_ms is None:
        recordings, failures = read_dictionary_clips({like: ""}, context.resources)
        context.failures += failures
        error_message = f"{like}: cannot be searched for.\n  Pass a clip of one person making one sign."
        return build_query(context, recordings, model, error_message)
    if end_ms is not None:
        recording = _read_only_signer(SignerCorpus(paths, tiers, media_dirs), like)
        span = Annotation("", "", at_ms, end_ms)
        recording = replace(recording, annotations=(span,), hand=None, other_hand_annotations=(), is_segmented=True)
        error_message = f"{like}: that interval cannot be searched for.\n  Pass the start and the end of one sign."
        return build_query(context, [recording], model, error_message)
    indexes, failures = load_index(paths, tiers, None, media_dirs, model.embedder, context.resources)
    if failures:
        raise ElanIslError(str(failures[0]))
    context.source_paths |= {like, *(Path(index.video) for index in indexes)}
    return _build_span_query(like, at_ms, indexes)


def build_query(context: RunContext, recordings: Sequence[Recording], model: Model, error_message: str) -> Query:
    """Return a query for all spans of `recordings`, as `model` embeds them.

    Raises:
        ModelError: With `error_message` and the failures of `context`, if no span can be embedded.
    """
    embedded = context.embed_spans(recordings, model)
    if not len(embedded.examples):
        raise context.build_error(error_message, embedded.skipped)
    indexes = build_tier_indexes(embedded, context.resources.cache)
    return Query([(index, row) for index in indexes for row in range(len(index.vectors))])


def build_gloss_queries(
    context: RunContext, patterns: Sequence[str], indexes: Sequence[TierIndex], model: Model
) -> list[Query]:
    """Return a query for each gloss that `patterns` match, with its examples in `indexes` and `model`.

    Raises:
        ModelError: With the failures of `context`, if a pattern has no example.
    """
    return [_build_gloss_query(context, gloss, indexes, model) for gloss in _expand_patterns(patterns, indexes, model)]


def _read_only_signer(corpus: SignerCorpus, path: Path) -> Recording:
    try:
        recordings = corpus.read_signers(path)
    except ElanIslError as error:
        raise ElanIslError(f"{path}: {error}") from error
    if len({(recording.video, recording.location) for recording in recordings}) > 1:
        tier_names = quote_names(recording.tier for recording in recordings)
        raise ElanIslError(f"{path}: has several signers, on {tier_names}.\n  Choose with `like_tier`.")
    return recordings[0]


def _build_span_query(eaf_path: Path, at_ms: int, indexes: Sequence[TierIndex]) -> Query:
    spans = []
    for index in indexes:
        rows = np.flatnonzero((index.times_ms[:, 0] <= at_ms) & (at_ms <= index.times_ms[:, 1]))
        if len(rows):
            spans.append((index, int(rows[-1])))  # At a boundary between two spans, the later one is meant.
    if not spans:
        starts_ms = [int(start_ms) for index in indexes for start_ms in index.times_ms[:, 0]]
        nearest_ms = min(starts_ms, key=lambda start_ms: abs(start_ms - at_ms), default=None)
        nearest_hint = "" if nearest_ms is None else f" The nearest starts at {format_time(nearest_ms)}."
        raise ElanIslError(
            f"{eaf_path}: has no span at {format_time(at_ms)} that shows a sign.\n"
            f"  Pass a time within one, or add `end_ms`.{nearest_hint}"
        )
    if len({index.vectors[row].tobytes() for index, row in spans}) > 1:
        tier_names = quote_names(index.tier for index, _ in spans)
        raise ElanIslError(
            f"{eaf_path}: has different signs at {format_time(at_ms)}, on {tier_names}.\n  Choose with `like_tier`."
        )
    return Query(spans)


def _list_known_glosses(indexes: Sequence[TierIndex], model: Model) -> list[str]:
    glosses = {gloss for index in indexes for gloss in index.glosses}
    return sorted(filter(None, glosses | {sign.gloss for sign in model.examples.signs}))


def _expand_patterns(patterns: Sequence[str], indexes: Sequence[TierIndex], model: Model) -> list[str]:
    """Replace each of `patterns` by the glosses that it matches. One with no match is kept, to be reported."""
    known_glosses = _list_known_glosses(indexes, model) if any(map(has_wildcard, patterns)) else []
    glosses = []
    for pattern in patterns:
        # Some corpora write * in glosses, as in *DOG, so an exact match takes precedence.
        is_literal = not has_wildcard(pattern) or pattern in known_glosses
        matches = (
            [] if is_literal else [gloss for gloss in known_glosses if matches_pattern_ignoring_case(gloss, pattern)]
        )
        glosses += matches or [pattern]
    return list(dict.fromkeys(glosses))


def _build_gloss_query(context: RunContext, gloss: str, indexes: Sequence[TierIndex], model: Model) -> Query:
    spans = [(index, row) for index in indexes for row, span_gloss in enumerate(index.glosses) if span_gloss == gloss]
    model_examples = model.examples.select_rows([sign.gloss == gloss for sign in model.examples.signs])
    if spans or len(model_examples):
        model_vectors = list(concatenate_streams(model_examples.embeddings)) if len(model_examples) else []
        return Query(spans, model_vectors, gloss)
    glosses_by_key = {known.casefold(): known for known in _list_known_glosses(indexes, model)}
    close_keys = difflib.get_close_matches(gloss.casefold(), glosses_by_key)
    close_glosses = " or ".join(f'"{glosses_by_key[key]}"' for key in close_keys)
    error_hint = f"Did you mean {close_glosses}?" if close_keys else "Gloss one example, or search with `like`."
    raise context.build_error(f'no span that can be read has the gloss "{gloss}".\n  {error_hint}')
