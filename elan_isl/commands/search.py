"""The command that finds the signs that look most like a given one, among spans and in video that has none."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from elan_isl.commands.hit_files import save_hit_tiers
from elan_isl.commands.result_lists import check_list_options
from elan_isl.commands.run_context import RunContext
from elan_isl.commands.search_queries import build_gloss_queries, build_like_query, check_query
from elan_isl.corpus.bare_videos import find_eafs_and_videos, is_video
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.glosses import normalize_gloss
from elan_isl.corpus.paths import InputPaths
from elan_isl.corpus.signer_tiers import SignerCorpus
from elan_isl.options import DEFAULT_HIT_COUNT, Device, Progress, StrPath, ignore_progress
from elan_isl.reports.csv_table import write_csv_table
from elan_isl.reports.gallery import Section, Tile, write_gallery
from elan_isl.results import Hit, SearchReport
from elan_isl.storage.sources import Sources
from elan_isl.tasks.gloss_recognition.gloss_renames import apply_gloss_renames
from elan_isl.tasks.gloss_recognition.model_file import Model
from elan_isl.tasks.similarity.search import Query, Search
from elan_isl.tasks.similarity.search_index import TierIndex, build_tier_indexes, count_skipped_spans, load_index

PAGE_INTRODUCTION = "The most alike come first. Likeness is 1 for the same picture, and about 0 for unrelated signs."
TRANSLATION_NOTE = " A sign ranks higher if the translation has the word."
NO_VIDEO_MESSAGE = "there is no video to search.\n  Correct the errors above."
MAX_DISPLAYED_QUERY_SPANS = 6


def search(
    files: Iterable[StrPath] | StrPath,
    *,
    like: StrPath | None = None,
    at_ms: int | None = None,
    gloss: str | Sequence[str] | None = None,
    limit: int = DEFAULT_HIT_COUNT,
    other_signers: bool = False,
    csv: StrPath | None = None,
    page: StrPath | None = None,
    model: StrPath | None = None,
    tiers: Sequence[str] = (),
    like_tier: str | None = None,
    media_dirs: Sequence[StrPath] = (),
    device: Device = Device.AUTO,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
    end_ms: int | None = None,
    context_tiers: Sequence[str] | None = None,
    spans_only: bool = False,
    write_tier: bool = False,
) -> SearchReport:
    """List the signs that look most like one that is given by either `like` or `gloss`.

    Video with no spans is searched too. No EAF is changed, unless `write_tier` is set.

    Args:
        files: EAF files, videos, directories or glob patterns.
        like: An EAF or a video that has the sign at `at_ms`, or a video clip of the sign.
        at_ms: A time within the sign's span in `like`, or the sign's start if `end_ms` is given.
        gloss: A gloss whose examples to search for, or several. A span is scored by the one that it is most like.
            A pattern with * or ?, such as "PT:*", stands for every gloss that it matches, unless it is itself a gloss.
        limit: The maximum length of the list.
        other_signers: Whether to leave out the signers of the query.
        csv: A CSV file to write the list to.
        page: An HTML page to write, with a thumbnail of each span.
        model: A model whose network to use, and whose examples of `gloss`.
        tiers: The names of the gloss tiers. By default, they are detected.
        like_tier: The tier of the span in `like`, if several tiers have one at that time.
        media_dirs: Additional directories to search for videos.
        device: Where the networks run.
        jobs: The maximum number of cores. By default, all are used.
        scheduler: The address of a Dask scheduler to track on.
        progress: Called with a stage's name, its finished steps and its total steps.
        end_ms: The end of the sign in `like`, which then needs no span there.
        context_tiers: The translation and mouthing tiers, in which a word of `gloss` raises a sign's rank. By default,
            they are detected.
        spans_only: Whether to leave out the video that has no spans, so that it need not be tracked.
        write_tier: Whether to mark the hits on a new tier of their files. A video gets a new EAF beside it.
    """
    given_glosses = [gloss] if isinstance(gloss, str) else gloss or ()
    glosses = list(dict.fromkeys(filter(None, map(normalize_gloss, given_glosses))))
    check_query(Path(like) if like else None, at_ms, end_ms, glosses)
    check_list_options(limit, csv, page)
    paths = _find_searched_paths(files, spans_only, query_clip=like if at_ms is None else None)
    with RunContext(device, jobs, scheduler, progress) as context:
        gloss_model = context.load_model(model)

        # The query comes first, so that an error in it is reported before the whole corpus is tracked.
        queries = []
        if like:
            like_tiers = [like_tier] if like_tier else tiers
            queries.append(build_like_query(context, Path(like), at_ms, end_ms, like_tiers, media_dirs, gloss_model))
        embedder = gloss_model.embedder
        indexes, failures = load_index(paths, tiers, context_tiers, media_dirs, embedder, context.resources)
        context.failures += failures
        if not indexes and not spans_only:
            raise context.build_error(NO_VIDEO_MESSAGE)
        if spans_only and not any(len(index.vectors) for index in indexes):
            raise context.build_error(
                "there is no span to search.\n  Leave out `spans_only`, or check `tiers`.",
                count_skipped_spans(indexes),
            )
        if glosses and model and any(index.naming_id for index in indexes):
            gloss_model = _rename_glosses(gloss_model, indexes, SignerCorpus(paths, tiers, media_dirs))
        queries += build_gloss_queries(context, glosses, indexes, gloss_model)
        report = _search_indexes(context, queries, indexes, gloss_model, limit, other_signers, spans_only)

        context.source_paths |= {path for index in indexes for path in (index.path, Path(index.video))}
        sources = context.get_sources(paths)
        if csv:
            write_csv_table(Path(csv), [(hit.span, [hit.likeness]) for hit in report.hits], ["likeness"], sources)
        if page:
            _write_page(context, Path(page), report, glosses, sources)
        marked_files = save_hit_tiers(context, report.hits) if write_tier else ()
    return replace(report, failures=tuple(context.failures), files=marked_files)


def search_recording(
    context: RunContext, recording: Recording, sign: Query | str, model: Model, limit: int, spans_only: bool
) -> SearchReport:
    """Search the spans and the video of `recording` for `sign`, which is a query or a gloss.

    Unlike `search`, this reads no file's index, so the spans need not be saved. `context` receives any failures, and
    the other arguments are as for `search`.
    """
    indexes = build_tier_indexes(context.embed_spans([recording], model), context.resources.cache)
    if not indexes:
        raise context.build_error(NO_VIDEO_MESSAGE)
    queries = build_gloss_queries(context, [sign], indexes, model) if isinstance(sign, str) else [sign]
    return _search_indexes(context, queries, indexes, model, limit, other_signers=False, spans_only=spans_only)


def _search_indexes(
    context: RunContext,
    queries: Sequence[Query],
    indexes: Sequence[TierIndex],
    model: Model,
    limit: int,
    other_signers: bool,
    spans_only: bool,
) -> SearchReport:
    run = Search(queries, indexes, other_signers)
    if not spans_only:
        run.add_stretches(model.embedder, context.resources)
    report = run.build_report(limit)
    context.failures += report.failures
    if report.failures and not (report.span_count or report.stretch_ms):
        raise context.build_error(NO_VIDEO_MESSAGE, report.skipped)
    return report


def _find_searched_paths(
    files: Iterable[StrPath] | StrPath, spans_only: bool, query_clip: StrPath | None
) -> InputPaths:
    paths = find_eafs_and_videos(files)
    clip_path = os.path.realpath(query_clip) if query_clip else None
    excluded_paths = {path for path in filter(is_video, paths) if spans_only or os.path.realpath(path) == clip_path}
    return InputPaths((path for path in paths if path not in excluded_paths), paths.directories)


def _rename_glosses(model: Model, indexes: Sequence[TierIndex], corpus: SignerCorpus) -> Model:
    """Return `model` with the current spellings of `indexes`. Only one file is parsed for each `naming_id`."""
    paths = dict.fromkeys({index.naming_id: index.path for index in indexes if index.naming_id}.values())
    return apply_gloss_renames(model, [recording for path in paths for recording in corpus.read_signers(path)])


def _write_page(
    context: RunContext, path: Path, report: SearchReport, glosses: Sequence[str], sources: Sources
) -> None:
    query_tiles = list(map(Tile, report.query[:MAX_DISPLAYED_QUERY_SPANS]))
    sections = [
        Section(f"Searched for: {', '.join(glosses)}" if glosses else "Searched for", query_tiles),
        Section("Found", list(map(_build_tile, report.hits))),
    ]
    introduction = PAGE_INTRODUCTION + (TRANSLATION_NOTE if any(hit.in_translation for hit in report.hits) else "")
    context.failures += write_gallery(path, "Similar signs", introduction, sections, context.resources, sources)


def _build_tile(hit: Hit) -> Tile:
    return Tile(hit.span, f"likeness {hit.likeness:.2f}{', in the translation' if hit.in_translation else ''}")
