"""The command that lists the glosses that are probably wrong, and the pairs of glosses that look like one sign."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from elan_isl.commands.result_lists import check_list_options
from elan_isl.commands.run_context import RunContext
from elan_isl.corpus.paths import expand_paths
from elan_isl.options import DEFAULT_HIT_COUNT, Device, Progress, StrPath, ignore_progress
from elan_isl.reports.csv_table import CellValue, write_csv_table
from elan_isl.reports.gallery import Section, Tile, write_gallery
from elan_isl.results import AuditReport, Drift, Occurrence, Suspect, Twins
from elan_isl.tasks.gloss_recognition.embedding import has_gloss
from elan_isl.tasks.similarity.audit import find_duplicate_glosses, find_label_errors, sort_suspects
from elan_isl.tasks.similarity.occurrences import build_occurrence, iter_embedded_spans, list_drift

PAGE_INTRODUCTION = "These are questions, not verdicts: look at each. The most doubtful come first."
TABLE_COLUMNS = ("fit", "other_examples", "looks_like", "its_fit", "list", "likeness")


def audit(
    files: Iterable[StrPath] | StrPath,
    *,
    limit: int = DEFAULT_HIT_COUNT,
    csv: StrPath | None = None,
    page: StrPath | None = None,
    model: StrPath | None = None,
    tiers: Sequence[str] = (),
    media_dirs: Sequence[StrPath] = (),
    device: Device = Device.AUTO,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> AuditReport:
    """List the spans whose gloss is most likely wrong, and the pairs of glosses that look like one sign.

    It also lists drift in the text: near-duplicate spellings, malformed prefixes and unmatched two-handed markers.

    Args:
        files: EAF files, directories or glob patterns.
        limit: The maximum length of each list.
        csv: A CSV file to write the lists to.
        page: An HTML page to write, with a thumbnail of each span.
        model: A model whose network and examples to compare with.
        tiers: The names of the gloss tiers. By default, they are detected.
        media_dirs: Additional directories to search for videos.
        device: Where the networks run.
        jobs: The maximum number of cores. By default, all are used.
        scheduler: The address of a Dask scheduler to track on.
        progress: Called with a stage's name, its finished steps and its total steps.
    """
    check_list_options(limit, csv, page)
    with RunContext(device, jobs, scheduler, progress) as context:
        paths = expand_paths(files)
        recordings = context.load_recordings(paths, tiers, media_dirs)
        gloss_model = context.load_model(model, recordings)
        embedded = context.embed_spans(recordings, gloss_model, has_gloss)
        corpus_examples = embedded.examples.select_glossed()
        all_examples = gloss_model.examples.merge_updates(corpus_examples, embedded.doubted_signs)
        if not len(corpus_examples) or all_examples.gloss_count < 2:
            raise context.build_error(
                "there are not two glosses to compare.\n  Gloss more signs, or check `tiers`.", embedded.skipped
            )

        first_spans = {span.sign.identity: span for span, _ in reversed(list(iter_embedded_spans(embedded)))}
        occurrences = [build_occurrence(first_spans[sign.identity]) for sign in corpus_examples.signs]
        label_errors = find_label_errors(
            corpus_examples, occurrences, all_examples, progress, context.hardware.core_count
        )
        suspects = sort_suspects(label_errors)[:limit]
        duplicates = find_duplicate_glosses(corpus_examples, occurrences, gloss_model.embedder.graph)[:limit]
        drift = list_drift(recordings, limit)
        sources = context.get_sources(paths)
        if csv:
            write_csv_table(Path(csv), _iter_table_rows(suspects, duplicates, drift), TABLE_COLUMNS, sources)
        if page:
            suspect_tiles = [Tile(suspect.span, f"looks like {suspect.likelier}") for suspect in suspects]
            sections = [Section("Glosses to check", suspect_tiles)]
            for pair in duplicates:
                sections.append(Section(f"One sign? {' and '.join(pair.glosses)}", list(map(Tile, pair.examples))))
            if drift:
                tiles = [Tile(item.spans[0], f"{item.kind} {item.expected}".strip()) for item in drift]
                sections.append(Section("Drift in the text", tiles))
            title = "Audit of glosses"
            context.failures += write_gallery(
                Path(page), title, PAGE_INTRODUCTION, sections, context.resources, sources
            )
    return AuditReport(
        suspects=tuple(suspects),
        twins=tuple(duplicates),
        span_count=len(corpus_examples),
        skipped=embedded.skipped,
        failures=tuple(context.failures),
        drift=tuple(drift),
    )


def _iter_table_rows(
    suspects: Sequence[Suspect], duplicates: Sequence[Twins], drift: Sequence[Drift]
) -> Iterator[tuple[Occurrence, Sequence[CellValue]]]:
    """Yield the values of `TABLE_COLUMNS`. A pair's row has the most typical span of its first gloss."""
    for suspect in suspects:
        yield suspect.span, (suspect.fit, suspect.example_count, suspect.likelier, suspect.likelier_fit, "suspects", "")
    for pair in duplicates:
        yield pair.examples[0], ("", pair.example_counts[0] - 1, pair.glosses[1], "", "twins", pair.likeness)
    for item in drift:
        for span in item.spans:
            yield span, ("", "", item.expected, "", item.kind.value, "")
