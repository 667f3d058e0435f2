"""Measure how often the non-dominant tier is filled, on model-labelled two-tier corpora made from wlasl100 and aec.

The scored files have a span for every sign on both tiers, and the other files of their corpus are the examples. They
are every second signer of wlasl100 and part 3 of aec. The decision rule was fitted on the other files.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import elan_isl
from benchmarks.corpora import load_recordings
from benchmarks.hand_labels import ONE_HANDED_GLOSSES, TWO_HANDED_GLOSSES
from benchmarks.measuring import (
    create_parser,
    open_work_directory,
    print_table_header,
    print_table_row,
    split_aec_files,
)
from elan_isl.corpus.corpus_file import Recording
from elan_isl.eaf.creating import create_eaf, serialize_eaf

DOMINANT_TIER = "Gloss DH"
NON_DOMINANT_TIER = "Gloss NonDH"
GLOSSED_TIER_LISTS: list[tuple[list[str], list[str]]] = [
    ([DOMINANT_TIER], []),
    ([DOMINANT_TIER, NON_DOMINANT_TIER], []),
    ([DOMINANT_TIER], [DOMINANT_TIER]),
]
"""The tiers that have glosses in the example files, and those that have glosses in the scored files."""
PRECISION = 0.5


class HandCounts(NamedTuple):
    """Counts among the signs that have a gloss or a suggestion on the dominant tier."""

    one_handed_count: int
    filled_count: int
    """The one-handed signs with any suggestion on the non-dominant tier."""
    two_handed_count: int
    shared_count: int
    """The two-handed signs with the same suggestion on both tiers."""

    def format_cells(self) -> tuple[str, str]:
        """Return the two rates as table cells."""
        return (
            f"{self.filled_count} of {self.one_handed_count} ({self.filled_count / self.one_handed_count:.1%})",
            f"{self.shared_count} of {self.two_handed_count} ({self.shared_count / self.two_handed_count:.1%})",
        )


def write_two_tier_eaf(directory: Path, recording: Recording, glossed_tiers: Sequence[str]) -> None:
    """Write the spans of `recording` on both tiers of an EAF in `directory`, with glosses only on `glossed_tiers`."""
    path = directory / recording.path.name
    eaf = create_eaf(path, recording.video.path, recording.video.origin_ms)
    for tier in (DOMINANT_TIER, NON_DOMINANT_TIER):
        eaf.add_tier(tier, part=recording.participant)
        for span in recording.annotations:
            has_gloss = tier in glossed_tiers and (tier == DOMINANT_TIER or span.value in TWO_HANDED_GLOSSES)
            eaf.add_annotation(tier, span.start_ms, span.end_ms, span.value if has_gloss else "")
    path.write_bytes(serialize_eaf(eaf))


def count_hands(
    directory: Path,
    recordings: Sequence[Recording],
    queries: Sequence[Recording],
    example_tiers: Sequence[str],
    query_tiers: Sequence[str],
) -> HandCounts:
    """Annotate `queries`, glossed on `query_tiers`, with the other `recordings` glossed on `example_tiers`.

    The files are written to `directory`, which is emptied first.
    """
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for recording in recordings:
        write_two_tier_eaf(directory, recording, query_tiers if recording in queries else example_tiers)
    report = elan_isl.annotate(directory, precision=PRECISION, only_empty=True, dry_run=True)
    glosses = {
        (file.path.name, tier.name, suggestion.start_ms): suggestion.gloss
        for file in report.files
        for tier in file.tiers
        for suggestion in tier.suggestions
    }
    filled_flags = []
    shared_flags = []
    for recording in queries:
        for span in recording.annotations:
            dominant_gloss = glosses.get((recording.path.name, DOMINANT_TIER, span.start_ms), span.value)
            non_dominant_gloss = glosses[recording.path.name, NON_DOMINANT_TIER, span.start_ms]
            if dominant_gloss and span.value in ONE_HANDED_GLOSSES:
                filled_flags.append(bool(non_dominant_gloss))
            if dominant_gloss and span.value in TWO_HANDED_GLOSSES:
                shared_flags.append(non_dominant_gloss == dominant_gloss)
    return HandCounts(len(filled_flags), sum(filled_flags), len(shared_flags), sum(shared_flags))


def select_queries(corpus_name: str, recordings: Sequence[Recording]) -> list[Recording]:
    """Return those of `recordings`, which are the corpus `corpus_name`, that are scored."""
    if corpus_name == "aec":
        _, test_paths = split_aec_files()
        return [recording for recording in recordings if recording.path in test_paths]
    signers = sorted({recording.participant for recording in recordings})[1::2]
    return [recording for recording in recordings if recording.participant in signers]


def main() -> None:
    """Print the two rates for each corpus, and for each way in which its files may be glossed."""
    create_parser(__doc__).parse_args()
    print_table_header("Corpus", "Examples on", "Scored files on", "One-handed, filled", "Two-handed, same gloss")
    with open_work_directory() as work_directory:
        for corpus_name in ("wlasl100", "aec"):
            recordings = load_recordings(corpus_name)
            queries = select_queries(corpus_name, recordings)
            for tier_lists in GLOSSED_TIER_LISTS:
                counts = count_hands(work_directory / "corpus", recordings, queries, *tier_lists)
                tier_cells = (", ".join(tiers) or "-" for tiers in tier_lists)
                print_table_row(corpus_name, *tier_cells, *counts.format_cells())


if __name__ == "__main__":
    main()
