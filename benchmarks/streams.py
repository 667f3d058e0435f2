"""Measure each stream's share of the sign network's accuracy, from video alone.

It takes about 6 minutes with a cold cache.
"""

from collections.abc import Sequence

import numpy as np

from benchmarks.continuous import Split, embed_aec_parts, embed_files, split_by_part, split_by_participant
from benchmarks.measuring import create_parser, find_corpus_files, print_table_header, print_table_row
from elan_isl.tasks.gloss_recognition.classifier import GlossClassifier
from elan_isl.tasks.gloss_recognition.examples import Examples
from elan_isl.tracking.sample_format import EMBEDDING_STREAMS


def measure_accuracy(splits: Sequence[Split], streams: Sequence[str]) -> str:
    """Return the pooled top-1 / top-5 accuracy of `splits`, with the embeddings outside `streams` set to zero."""
    stream_mask = np.isin(EMBEDDING_STREAMS, streams)[:, None]
    hits = []
    for split in splits:
        examples, spans = (Examples(side.signs, side.embeddings * stream_mask) for side in split)
        for sign, ranking in zip(spans.signs, GlossClassifier(examples).rank_spans(spans), strict=True):
            glosses = [candidate.gloss for candidate in ranking.candidates]
            hits.append((sign.gloss in glosses[:1], sign.gloss in glosses))
    top1, top5 = 100 * np.mean(hits, axis=0)
    return f"{top1:.1f} / {top5:.1f}"


def main() -> None:
    """Print a row for all streams, for each pair and for each stream alone."""
    create_parser(__doc__).parse_args()
    parts = [part.remove_context() for part in embed_aec_parts()]
    splits_by_title = {
        "AEC parts 1 and 2, each from the other": [(parts[0], parts[1]), (parts[1], parts[0])],
        "AEC part 3": [split_by_part(parts, 2)],
        "WLASL, 5 folds by participant": list(split_by_participant(embed_files(find_corpus_files("wlasl100")))),
    }
    streams_by_title = {"All three streams": list(EMBEDDING_STREAMS)}
    for stream in EMBEDDING_STREAMS:
        streams_by_title[f"Without `{stream}`"] = [other for other in EMBEDDING_STREAMS if other != stream]
    streams_by_title |= {f"`{stream}` alone": [stream] for stream in EMBEDDING_STREAMS}
    print_table_header("", *splits_by_title)
    for title, streams in streams_by_title.items():
        print_table_row(title, *(measure_accuracy(splits, streams) for splits in splits_by_title.values()))


if __name__ == "__main__":
    main()
