"""Evaluate `cluster`, `search` and `audit` on real signing, and time a search of 100,000 spans.

It takes about 10 core-minutes with a cold cache.
"""

import random
import tempfile
from collections import Counter
from collections.abc import Sequence
from itertools import permutations
from math import ceil
from pathlib import Path
from statistics import mean, median

import elan_isl
from benchmarks.measuring import (
    ELAN_ISL_COMMAND,
    create_parser,
    find_corpus_files,
    get_child_cpu_seconds,
    measure_command,
    open_work_directory,
    split_aec_files,
)
from elan_isl import Occurrence
from elan_isl.corpus.recordings import read_recordings
from elan_isl.eaf.document import Document
from elan_isl.eaf.revision import Revision
from elan_isl.synthetic import write_eaf

SpanKey = tuple[str, int]
"""The file name and the start of a span in milliseconds."""

MIN_GROUP_SIZE = 3
SEED_COUNT = 10
LABEL_ERROR_FRACTION = 0.05
DUPLICATED_GLOSS_COUNT = 10
MIN_DUPLICATED_GLOSS_SPAN_COUNT = 6
DUPLICATE_SUFFIX = "~"
SEARCH_REPEAT_COUNT = 5
SEARCH_SPAN_COUNT = 100_000


class LabeledCorpus:
    """The files `eaf_paths` with their true glosses, of which relabeled copies are written into `work_directory`."""

    def __init__(self, eaf_paths: Sequence[Path], work_directory: Path) -> None:
        self.eaf_paths = eaf_paths
        self._work_directory = work_directory
        self._recordings, _ = read_recordings(eaf_paths, ())
        self.true_glosses = {
            (recording.path.name, span.start_ms): span.value
            for recording in self._recordings
            for span in recording.annotations
        }

    def write_copy(self, glosses: dict[SpanKey, str]) -> Path:
        """Return a new directory with a copy of the files, in which only the spans in `glosses` have a gloss."""
        directory = Path(tempfile.mkdtemp(dir=self._work_directory))
        for recording in self._recordings:
            file_name = recording.path.name
            spans = [(*span.times, glosses.get((file_name, span.start_ms), "")) for span in recording.annotations]
            write_eaf(directory / file_name, recording.video.path, spans, participant=recording.participant)
        return directory


def get_span_key(span: Occurrence) -> SpanKey:
    """Return the key that identifies `span` in every copy of a corpus."""
    return span.path.name, span.start_ms


def set_gloss(eaf_path: Path, start_ms: int, gloss: str) -> None:
    """Set the span at `start_ms` on the first tier of `eaf_path` to `gloss`, and save the file."""
    document = Document.read_file(eaf_path)
    revision = Revision(document)
    span_id = next(span.id for span in document.get_annotations(document.tiers[0]) if span.start_ms == start_ms)
    revision.set_gloss(span_id, gloss)
    eaf_path.write_bytes(revision.verify_changes())


def evaluate_clustering(title: str, corpus: LabeledCorpus) -> None:
    """Print under `title` the quality of the groups in `corpus`, and of suggestions from one gloss per group."""
    directory = corpus.write_copy({})
    true_glosses = corpus.true_glosses
    groups = [list(map(get_span_key, group.members)) for group in elan_isl.cluster(directory).groups]
    # The default similarity threshold was tuned on WLASL's glosses at even indices, so the odd ones are held out.
    glosses = sorted(set(true_glosses.values()))
    for subset_name, subset in {"all glosses": set(glosses), "every second gloss": set(glosses[1::2])}.items():
        subset_keys = {key for key, gloss in true_glosses.items() if gloss in subset}
        grouped_count = sum(key in subset_keys for group in groups if len(group) >= MIN_GROUP_SIZE for key in group)
        pairs = (pair for group in groups for pair in permutations(group, 2) if pair[0] in subset_keys)
        purity = mean(true_glosses[first] == true_glosses[second] for first, second in pairs)
        print(
            f"{title}, {subset_name}: {grouped_count / len(subset_keys):.1%} of spans are in groups of "
            f"{MIN_GROUP_SIZE} or more, and {purity:.1%} of pairs agree."
        )

    # This simulates a user who glosses the first span of each group, in the files that `cluster` wrote.
    for group in groups:
        file_name, start_ms = group[0]
        set_gloss(directory / file_name, start_ms, true_glosses[group[0]])
    suggested_glosses = {
        (file.path.name, suggestion.start_ms): suggestion.gloss
        for file in elan_isl.annotate(directory, only_empty=True, dry_run=True).files
        for suggestion in file.tiers[0].suggestions
        if suggestion.gloss
    }
    remaining_keys = [key for group in groups for key in group[1:]]
    correct_flags = [suggested_glosses[key] == true_glosses[key] for key in remaining_keys if key in suggested_glosses]
    print(
        f"  With the first of {len(groups)} groups glossed, {len(correct_flags) / len(remaining_keys):.1%} of the "
        f"rest get a suggestion, and {mean(correct_flags):.1%} of those are correct."
    )


def evaluate_search(title: str, corpus: LabeledCorpus) -> None:
    """Print under `title` the top-1 accuracy of a search among other signers, for each span of `corpus`.

    A span counts as incorrect if it cannot be tracked, or if no other signer has its gloss.
    """
    paths_by_name = {path.name: path for path in corpus.eaf_paths}
    correct_count = 0
    for (file_name, start_ms), gloss in corpus.true_glosses.items():
        try:
            report = elan_isl.search(
                corpus.eaf_paths,
                like=paths_by_name[file_name],
                at_ms=start_ms,
                other_signers=True,
                limit=1,
                spans_only=True,
            )
        except elan_isl.ElanIslError:
            continue
        correct_count += report.hits[0].span.gloss == gloss
    accuracy = correct_count / len(corpus.true_glosses)
    print(f"{title}: the first hit from another signer is correct for {accuracy:.1%} of spans.")


def evaluate_audit(title: str, corpus: LabeledCorpus) -> None:
    """Print under `title` how many injected label errors and duplicate glosses `audit` finds in `corpus`."""
    true_glosses = corpus.true_glosses
    sorted_keys = sorted(true_glosses)
    recalls = []
    for rng in map(random.Random, range(SEED_COUNT)):
        incorrect_glosses = {
            key: rng.choice([gloss for gloss in true_glosses.values() if gloss != true_glosses[key]])
            for key in rng.sample(sorted_keys, round(LABEL_ERROR_FRACTION * len(true_glosses)))
        }
        report = elan_isl.audit(corpus.write_copy(true_glosses | incorrect_glosses), limit=len(true_glosses) // 10)
        detected_count = sum(get_span_key(suspect.span) in incorrect_glosses for suspect in report.suspects)
        recalls.append(detected_count / len(incorrect_glosses))
    print(f"{title}: {mean(recalls):.1%} of swaps are in the top 10% ({min(recalls):.1%} to {max(recalls):.1%}).")

    gloss_counts = Counter(true_glosses.values())
    frequent_glosses = [gloss for gloss, count in gloss_counts.items() if count >= MIN_DUPLICATED_GLOSS_SPAN_COUNT]
    renamed_glosses: dict[SpanKey, str] = {}
    for gloss in random.Random(SEED_COUNT).sample(frequent_glosses, DUPLICATED_GLOSS_COUNT):
        keys = [key for key in sorted_keys if true_glosses[key] == gloss]
        renamed_glosses |= dict.fromkeys(keys[::2], gloss + DUPLICATE_SUFFIX)
    pairs = [pair.glosses for pair in elan_isl.audit(corpus.write_copy(true_glosses | renamed_glosses)).twins]
    match_count = sum(first.rstrip(DUPLICATE_SUFFIX) == second.rstrip(DUPLICATE_SUFFIX) for first, second in pairs)
    print(
        f"  Of {DUPLICATED_GLOSS_COUNT} glosses given two names, {match_count} are among the {len(pairs)} pairs listed."
    )


def measure_search_time(corpus: LabeledCorpus) -> None:
    """Print the time to search enough copies of `corpus` to hold SEARCH_SPAN_COUNT spans.

    The copies share their videos, which saves tracking time but does not make the search faster.
    """
    copy_count = ceil(SEARCH_SPAN_COUNT / len(corpus.true_glosses))
    directories = [corpus.write_copy(corpus.true_glosses) for _ in range(copy_count)]
    file_name, start_ms = list(corpus.true_glosses)[10]
    query = f"{directories[0] / file_name}@{start_ms / 1000:.3f}"
    command = (*ELAN_ISL_COMMAND, "search", *map(str, directories), "--like", query)
    indexing_run = measure_command(*command)
    start_seconds = get_child_cpu_seconds()
    warm_runs = [measure_command(*command) for _ in range(SEARCH_REPEAT_COUNT)]
    cpu_seconds = (get_child_cpu_seconds() - start_seconds) / SEARCH_REPEAT_COUNT
    summary = next(line for line in indexing_run.output.splitlines() if line.startswith("Searched"))
    print(
        f"{summary.partition(' for ')[0]}: {median(run.seconds for run in warm_runs):.2f} s, "
        f"{cpu_seconds:.2f} s of processor time, {warm_runs[0].peak_mb:.0f} MB, for the whole command. "
        f"Indexing the tracked spans took {indexing_run.seconds:.0f} s."
    )


def main() -> None:
    """Print the results on WLASL and AEC."""
    create_parser(__doc__).parse_args()
    with open_work_directory() as work_directory:
        wlasl_corpus = LabeledCorpus(find_corpus_files("wlasl100"), work_directory)
        _, aec_test_paths = split_aec_files()
        aec_corpus = LabeledCorpus(aec_test_paths, work_directory)
        for evaluate_task in (evaluate_clustering, evaluate_search, evaluate_audit):
            evaluate_task("WLASL", wlasl_corpus)
            evaluate_task("AEC part 3", aec_corpus)
        measure_search_time(LabeledCorpus(find_corpus_files("aec"), work_directory))


if __name__ == "__main__":
    main()
