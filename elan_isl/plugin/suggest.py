"""The recognizer "suggest glosses"."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from elan_isl.commands.annotate import annotate_recordings
from elan_isl.commands.run_context import RunContext
from elan_isl.eaf.elements import normalize_text
from elan_isl.errors import ElanIslError, VideoError
from elan_isl.options import DEFAULT_PRECISION, check_precision
from elan_isl.plugin.eaf_lookup import read_recording
from elan_isl.plugin.pipe import Pipe
from elan_isl.plugin.protocol import Tiers


def recognize(context: RunContext, parameters: Mapping[str, str], pipe: Pipe) -> Tiers:
    """Return a tier of suggestions for the empty spans in `parameters`, and a tier of candidates for all spans."""
    precision = _parse_precision(parameters.get("precision"))
    recording = read_recording(parameters, pipe)
    model = context.load_model(parameters.get("model"), [recording])
    result = annotate_recordings(context, [recording], model, precision)
    if context.failures:
        raise VideoError(context.failures[0].message)

    pairs = list(zip(recording.annotations, result.suggestions[recording], strict=True))
    empty_pairs = [(span, suggestion) for span, suggestion in pairs if not normalize_text(span.value)]
    suggested = [replace(span, value=suggestion.gloss) for span, suggestion in empty_pairs if suggestion.gloss]
    candidates = [
        replace(span, value=suggestion.candidates_text) for span, suggestion in pairs if suggestion.candidates
    ]
    pipe.send_message("INFO", f"Model: {model.name}. Examples: {result.example_count}. Glosses: {result.gloss_count}.")
    pipe.send_message("INFO", f"Empty spans: {len(empty_pairs)}. Sure of: {len(suggested)}.")
    if result.caution:
        pipe.send_message("INFO", result.caution)
    pipe.send_skip_warnings(Counter(suggestion.skipped for _, suggestion in pairs if suggestion.skipped))
    return {"ISL-suggested": suggested, "ISL-candidates": candidates}


def _parse_precision(percent: str | None) -> float:
    try:
        precision = float(percent) / 100 if percent else DEFAULT_PRECISION
    except ValueError as error:
        raise ElanIslError(f'The precision "{percent}" is not a number.\n  Set it with the slider.') from error
    check_precision(precision)
    return precision
