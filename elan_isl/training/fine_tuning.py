"""Fine-tunes every stream of the sign network on a corpus, and keeps the result only if it validates better."""

import logging
import math

import numpy as np
import torch

from elan_isl.compute.hardware import Hardware
from elan_isl.options import DEFAULT_PRECISION, Progress
from elan_isl.results import FineTuning
from elan_isl.tasks.gloss_recognition.classifier import GlossClassifier
from elan_isl.tasks.gloss_recognition.embedder import Embedder
from elan_isl.tasks.gloss_recognition.examples import Examples
from elan_isl.tasks.gloss_recognition.selection import select_suggestions
from elan_isl.tracking.sample_format import EMBEDDING_SIZE, EMBEDDING_STREAMS, BoolArray
from elan_isl.training.augmentation import CORPUS_AUGMENTATION
from elan_isl.training.holdout import MIN_TRAINING_EXAMPLES, mark_fitted_signs, split_holdout
from elan_isl.training.onnx_io import export_network, load_network
from elan_isl.training.sign_network import SignNetwork
from elan_isl.training.training_loop import (
    Batch,
    SampleSet,
    Schedule,
    choose_torch_device,
    supports_bfloat16,
    train_stream,
    use_fixed_seed,
)

logger = logging.getLogger(__name__)

EPOCHS = {"trajectory": 30, "posture": 30, "pictures": 20}
LEARNING_RATES = {"trajectory": 1e-4, "posture": 1e-4, "pictures": 3e-4}
BATCH_SIZE = 32
MAX_STEP_COUNT = 4000


def fine_tune_network(
    embedder: Embedder, examples: Examples, hardware: Hardware, progress: Progress
) -> tuple[bytes, Examples, FineTuning | None]:
    """Fine-tune a network, and compare it with the original on held-out examples.

    Args:
        embedder: The network to start from.
        examples: The labeled spans, with their samples.
        hardware: Its `requested_device` selects the device to train on.
        progress: Called after each training step.

    Returns:
        The ONNX graph of the better network, `examples` as that network embeds them, and the validation scores. If
        there are too few examples to train and validate, the network is unchanged and the scores are None.
    """
    assert examples.samples is not None
    holdout_mask, train_mask = split_holdout(examples)
    holdout_count = int(holdout_mask.sum())
    if len(examples) < MIN_TRAINING_EXAMPLES or examples.gloss_count < 2 or holdout_count in (0, len(examples)):
        logger.info("Fine-tuning is skipped: %d examples, %d held out.", len(examples), holdout_count)
        return embedder.graph, examples, None

    training_device = choose_torch_device(hardware.requested_device)
    with use_fixed_seed(training_device):
        network = load_network(embedder.graph).to(training_device.value)
        network.use_bfloat16 = supports_bfloat16(training_device)
        _train_streams(network, examples.select_rows(train_mask), torch.device(training_device.value), progress)
    tuned_graph = export_network(network, embedder.graph)
    tuned_examples = Examples(
        signs=mark_fitted_signs(examples.signs, train_mask),
        embeddings=Embedder(tuned_graph).embed_samples(examples.samples, hardware),
        samples=examples.samples,
    )

    top1_before = _count_correct_top1(examples, holdout_mask) / holdout_count
    top1_after = _count_correct_top1(tuned_examples, holdout_mask) / holdout_count
    suggested_before = _count_correct_suggestions(examples, holdout_mask) / holdout_count
    suggested_after = _count_correct_suggestions(tuned_examples, holdout_mask) / holdout_count
    is_better = (top1_after > top1_before or top1_after == 1) and suggested_after >= suggested_before
    scores = FineTuning(
        held_out_count=holdout_count,
        top1_before=top1_before,
        top1_after=top1_after,
        rightly_suggested_before=suggested_before,
        rightly_suggested_after=suggested_after,
        kept=is_better,
        device=training_device,
    )
    logger.info("Fine-tuning finished: %s", scores)
    return (tuned_graph, tuned_examples, scores) if is_better else (embedder.graph, examples, scores)


def _count_correct_top1(examples: Examples, holdout_mask: BoolArray) -> int:
    return GlossClassifier(examples.select_rows(~holdout_mask)).count_correct(examples.select_rows(holdout_mask))


def _count_correct_suggestions(examples: Examples, holdout_mask: BoolArray) -> int:
    """Return the number of held-out spans that get a correct suggestion.

    A fine-tuned network can be calibrated only on the held-out spans, so it may rank better and yet suggest less.
    """
    spans = examples.select_rows(holdout_mask)
    calibrations = GlossClassifier(examples).get_calibrations()
    rankings = GlossClassifier(examples.select_rows(~holdout_mask), calibrations).rank_spans(spans)
    selections = select_suggestions(rankings, spans.signs, DEFAULT_PRECISION)
    return sum(selection.gloss == sign.gloss for sign, selection in zip(spans.signs, selections, strict=True))


def _train_streams(network: SignNetwork, examples: Examples, device: torch.device, progress: Progress) -> None:
    assert examples.samples is not None
    labels = np.unique([sign.gloss for sign in examples.signs], return_inverse=True)[1]
    sample_set = SampleSet(examples.samples, torch.from_numpy(labels).to(device))

    def sample_batch() -> Batch:
        return sample_set.sample_batch(torch.randint(len(labels), [BATCH_SIZE], device=device), CORPUS_AUGMENTATION)

    for stream_index, stream in enumerate(EMBEDDING_STREAMS):
        # Each class center starts at the mean of its examples, so that the first steps preserve the pretrained weights.
        embedding_sums = np.zeros((labels.max() + 1, EMBEDDING_SIZE), np.float32)
        np.add.at(embedding_sums, labels, examples.embeddings[:, stream_index])
        class_centers = torch.nn.functional.normalize(torch.from_numpy(embedding_sums)).to(device)
        step_count = min(MAX_STEP_COUNT, math.ceil(EPOCHS[stream] * len(labels) / BATCH_SIZE))
        schedule = Schedule(step_count, BATCH_SIZE, LEARNING_RATES[stream])
        for step, _ in enumerate(train_stream(network, stream, sample_batch, class_centers, schedule), 1):
            progress(f"Fine-tuning: {stream}", step, step_count)
