"""The collection of each span's result during an evaluation."""

from collections.abc import Sequence
from dataclasses import replace

from elan_isl.corpus.gloss_types import learn_gloss_types
from elan_isl.errors import Skip
from elan_isl.results import Fold, Keystrokes, ScoredSpan
from elan_isl.tasks.gloss_recognition.classifier import CANDIDATE_COUNT, Ranking
from elan_isl.tasks.gloss_recognition.embedding import EmbeddedSpan
from elan_isl.tasks.gloss_recognition.held_out import HeldOutRanking, Split
from elan_isl.tasks.gloss_recognition.metrics import Prediction
from elan_isl.tasks.gloss_recognition.partial_candidates import find_partial_candidates
from elan_isl.tasks.gloss_recognition.replay import count_keystrokes
from elan_isl.tasks.gloss_recognition.selection import Selection, select_suggestions
from elan_isl.tasks.similarity.occurrences import build_occurrence
from elan_isl.tiers.candidate_format import ELLIPSIS


class SpanScores:
    """The results of the spans that have been scored so far.

    Args:
        glosses: The glosses from which sign types are learned, for files with no "prefixes" setting.
        prefixes: The prefixes from the settings, or None if each fold learns its own for its partial candidates.
        counts_keystrokes: Whether each span gets `keystrokes`.
    """

    def __init__(self, glosses: Sequence[str], prefixes: Sequence[str] | None, counts_keystrokes: bool) -> None:
        self.spans: list[ScoredSpan] = []
        self.predictions: list[Prediction] = []
        self.rankings: list[Ranking] = []
        self.selections: list[Selection] = []
        self.folds: list[Fold] = []
        self._learned_types = learn_gloss_types(glosses)
        self._prefixes = prefixes
        self._counts_keystrokes = counts_keystrokes

    def add_skipped_span(self, span: EmbeddedSpan) -> None:
        """Record `span` with no candidates, so that it counts as wrong."""
        prediction = Prediction(span.sign.gloss, _get_signer(span))
        self.predictions.append(prediction)
        self.spans.append(self._build_scored_span(span, prediction))

    def add_fold(self, split: Split, results: Sequence[HeldOutRanking], precision: float) -> None:
        """Record `results`, which are aligned with the test spans of `split`, selecting suggestions at `precision`."""
        signers = tuple(sorted(set(map(_get_signer, split.test_spans))))
        self.folds.append(Fold(example_count=len(split.training_examples), span_count=len(results), signers=signers))
        rankings = [result.ranking for result in results]
        selections = select_suggestions(rankings, split.test_examples.signs, precision)
        self.rankings += rankings
        self.selections += selections
        gloss_types = learn_gloss_types((sign.gloss for sign in split.training_examples.signs), self._prefixes)
        # As in `annotate`, a span without candidates gets no partial one.
        probabilities = [ranking.candidates[0].probability if ranking.candidates else 1 for ranking in rankings]
        partials = find_partial_candidates(split.training_examples, gloss_types, split.test_examples, probabilities)
        for span, result, selection, partial in zip(split.test_spans, results, selections, partials, strict=True):
            prediction = Prediction(
                true_gloss=span.sign.gloss,
                signer=_get_signer(span),
                is_in_vocabulary=result.example_count > 0,
                candidates=result.ranking.candidates,
                is_suggested=bool(selection.gloss),
                stream_glosses=result.stream_glosses,
            )
            self.predictions.append(prediction)
            stems = gloss_types.list_stems(span.sign.gloss)
            self.spans.append(
                replace(
                    self._build_scored_span(span, prediction),
                    fold=len(self.folds),
                    example_count=result.example_count,
                    partial=partial,
                    is_partial_correct=partial is not None and partial.gloss.removesuffix(ELLIPSIS) in stems,
                )
            )

    def sum_keystrokes(self) -> Keystrokes | None:
        """Return the keystrokes of all spans, or None if they are not counted."""
        counts = [span.keystrokes for span in self.spans if span.keystrokes]
        if not counts:
            return None
        return Keystrokes(
            unaided_count=sum(count.unaided_count for count in counts),
            aided_count=sum(count.aided_count for count in counts),
        )

    def _build_scored_span(self, span: EmbeddedSpan, prediction: Prediction) -> ScoredSpan:
        gloss = prediction.true_gloss
        prefixes = span.recording.prefixes
        gloss_types = self._learned_types if prefixes is None else learn_gloss_types((), prefixes)
        keystrokes = None
        if self._counts_keystrokes:
            keystrokes = Keystrokes(
                unaided_count=count_keystrokes(gloss, []),
                aided_count=count_keystrokes(gloss, [candidate.gloss for candidate in prediction.candidates]),
            )
        return ScoredSpan(
            span=build_occurrence(span),
            true_gloss=gloss,
            signer=prediction.signer,
            sign_type=gloss_types.get_type(gloss),
            skipped=span.outcome if isinstance(span.outcome, Skip) else None,
            candidates=prediction.candidates[:CANDIDATE_COUNT],
            is_suggested=prediction.is_suggested,
            keystrokes=keystrokes,
        )


def _get_signer(span: EmbeddedSpan) -> str:
    return span.recording.participant or span.recording.path.name
