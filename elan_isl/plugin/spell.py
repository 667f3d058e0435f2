"""The recognizer "read fingerspelling"."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from elan_isl.commands.run_context import RunContext
from elan_isl.commands.spell import spell_recordings
from elan_isl.errors import VideoError
from elan_isl.plugin.eaf_lookup import read_recording
from elan_isl.plugin.pipe import Pipe
from elan_isl.plugin.protocol import Tiers
from elan_isl.tasks.fingerspelling.alphabet import LIMITATIONS_MESSAGE


def recognize(context: RunContext, parameters: Mapping[str, str], pipe: Pipe) -> Tiers:
    """Return a tier of the letters in the spans in `parameters`, and a tier of ranked words if there is a word list."""
    recording = read_recording(parameters, pipe)
    suggestions, model_name = spell_recordings(context, [recording], parameters.get("model"), parameters.get("words"))
    if context.failures:
        raise VideoError(context.failures[0].message)

    pairs = list(zip(recording.annotations, suggestions[recording], strict=True))
    spelled = [replace(span, value=suggestion.gloss) for span, suggestion in pairs if suggestion.gloss]
    tiers = {"ISL-spelled": spelled}
    if "words" in parameters:
        tiers["ISL-wordlist"] = [
            replace(span, value=suggestion.candidates_text) for span, suggestion in pairs if suggestion.gloss
        ]
    pipe.send_message("INFO", f"Letter model: {model_name}. Spans: {len(pairs)}. Fingerspelled: {len(spelled)}.")
    pipe.send_message("INFO", LIMITATIONS_MESSAGE)
    pipe.send_skip_warnings(Counter(suggestion.skipped for _, suggestion in pairs if suggestion.skipped))
    return tiers
