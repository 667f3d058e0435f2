"""The accuracy of groups of scored spans, with confidence intervals."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from elan_isl.results import CONFIDENCE_LEVEL, Accuracy, Proportion, ScoredSpan

LEXICAL_TYPE_NAME = "(lexical)"
SKIPPED_GROUP_NAME = "(skipped)"
EXAMPLE_COUNT_BINS = {"0": 0, "1": 1, "2-4": 2, "5-9": 5, "10-19": 10, "20+": 20}
"""The smallest example count of each bin, by the bin's name."""


def estimate_proportion(outcomes: Sequence[bool]) -> Proportion:
    """Return the fraction of `outcomes` that are true, with its Wilson score interval. There must be at least one."""
    from scipy.stats import binomtest  # The import is deferred because it is slow.

    low, high = binomtest(sum(outcomes), len(outcomes)).proportion_ci(CONFIDENCE_LEVEL, method="wilson")
    return Proportion(value=sum(outcomes) / len(outcomes), low=float(low), high=float(high))


def estimate_accuracy(spans: Sequence[ScoredSpan]) -> Accuracy:
    """Return the accuracy of `spans`, of which there must be at least one."""
    suggestion_outcomes = [span.is_correct() for span in spans if span.is_suggested]
    return Accuracy(
        span_count=len(spans),
        top1=estimate_proportion([span.is_correct() for span in spans]),
        top5=estimate_proportion([span.is_correct(5) for span in spans]),
        unseen=estimate_proportion([span.example_count == 0 for span in spans]),
        coverage=estimate_proportion([span.is_suggested for span in spans]),
        precision=estimate_proportion(suggestion_outcomes) if suggestion_outcomes else None,
        gloss_or_prefix=estimate_proportion([span.has_gloss_or_prefix for span in spans]),
    )


def estimate_accuracy_by_sign_type(spans: Iterable[ScoredSpan]) -> dict[str, Accuracy]:
    """Return the accuracy of each sign type in `spans`, with the most frequent type first."""
    return _sort_by_span_count(_estimate_groups(spans, lambda span: span.sign_type or LEXICAL_TYPE_NAME))


def estimate_accuracy_by_signer(spans: Iterable[ScoredSpan]) -> dict[str, Accuracy]:
    """Return the accuracy of each signer in `spans`, in descending order of span count."""
    return _sort_by_span_count(_estimate_groups(spans, lambda span: span.signer))


def estimate_accuracy_by_example_count(spans: Iterable[ScoredSpan]) -> dict[str, Accuracy]:
    """Return the accuracy of `spans` in each nonempty bin of `EXAMPLE_COUNT_BINS`, and then of the skipped spans."""
    accuracies = _estimate_groups(spans, _get_bin_name)
    return {name: accuracies[name] for name in [*EXAMPLE_COUNT_BINS, SKIPPED_GROUP_NAME] if name in accuracies}


def _get_bin_name(span: ScoredSpan) -> str:
    if span.example_count is None:
        return SKIPPED_GROUP_NAME
    return [name for name, min_count in EXAMPLE_COUNT_BINS.items() if min_count <= span.example_count][-1]


def _estimate_groups(spans: Iterable[ScoredSpan], key: Callable[[ScoredSpan], str]) -> dict[str, Accuracy]:
    groups = defaultdict(list)
    for span in spans:
        groups[key(span)].append(span)
    return {name: estimate_accuracy(group) for name, group in groups.items()}


def _sort_by_span_count(accuracies: dict[str, Accuracy]) -> dict[str, Accuracy]:
    return dict(sorted(accuracies.items(), key=lambda item: (-item[1].span_count, item[0])))
