"""A recognizer with no descriptor, which the installer runs to test the launcher, the libraries and the weights."""

from collections.abc import Mapping

from elan_isl.commands.run_context import RunContext
from elan_isl.keypoints.optimized_graphs import load_optimized_graphs
from elan_isl.plugin import suggest  # noqa: F401  (The import is part of the test.)
from elan_isl.plugin.pipe import Pipe
from elan_isl.plugin.protocol import Tiers


def recognize(context: RunContext, parameters: Mapping[str, str], pipe: Pipe) -> Tiers:
    """Load the keypoint networks, run the bundled sign network of `context` once, and return no tiers."""
    load_optimized_graphs()
    context.load_model(None).embedder.embed_blank_sample()
    return {}
