"""Augmentation for the segmenter: other signers, tempos, frame rates and qualities of tracking."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

from elan_isl.tasks.segmentation.features import mirror_hands
from elan_isl.tracking.sample_format import FloatArray
from elan_isl.tracking.trajectories import TIMESTEP_MS
from training.sign_sequences import SignSequence, Times, interpolate_hands, resample_sequence

# Distances are in shoulder widths, and probabilities are for each timestep.
LOG_SPEED_STD = 0.2
SIMULATED_CUT_PROBABILITY = 0.005
SIMULATED_CUT_TIMESTEPS = 3
FRAME_RATES = (12.5, 15, 24, 25, 25, 25, 30, 30)
MAX_DRIFT = 0.03
MAX_JITTER = 0.01
MAX_BLUR_FACTOR = 25
"""Motion blur multiplies the jitter by up to this for each shoulder width that the hand moves in a timestep."""
MAX_DROPOUT_PROBABILITY = 0.004
DROPOUT_TIMESTEPS = 7


def augment_sequence(sequence: SignSequence, rng: np.random.Generator) -> SignSequence:
    """Return `sequence` as another signer might make it in another video, with all randomness from `rng`."""
    sequence = resample_sequence(sequence, _sample_time_warp(len(sequence.hands), rng))
    hands = mirror_hands(sequence.hands) if rng.random() < 0.5 else sequence.hands
    linear_transform = (np.eye(3) + rng.normal(scale=0.1, size=(3, 3))) * rng.lognormal(sigma=0.15)
    hands = (hands @ linear_transform + [*rng.normal(scale=0.12, size=2), 0]).astype(np.float32)
    hands = _add_tracking_errors(hands, rng)
    return replace(sequence, hands=simulate_frame_rate(hands, rng.choice(FRAME_RATES)))


def simulate_frame_rate(hands: FloatArray, frames_per_second: float) -> FloatArray:
    """Return `hands` as they would be interpolated from a video with `frames_per_second`."""
    frame_timesteps = 1000 / frames_per_second / TIMESTEP_MS
    frames = interpolate_hands(hands, np.arange(0, len(hands), frame_timesteps))
    return interpolate_hands(frames, np.arange(len(hands)) / frame_timesteps)


def _sample_time_warp(source_timestep_count: int, rng: np.random.Generator) -> Times:
    """Return the source time of each output timestep, for a smoothly varying speed with simulated cuts."""
    speed = rng.lognormal(sigma=LOG_SPEED_STD)
    max_timestep_count = int(1.3 * source_timestep_count / speed)
    relative_speeds = np.exp(gaussian_filter1d(rng.normal(size=max_timestep_count), 10))
    relative_speeds[rng.random(max_timestep_count) < SIMULATED_CUT_PROBABILITY] += SIMULATED_CUT_TIMESTEPS
    source_times: Times = np.cumsum(speed * relative_speeds)
    return source_times[source_times < source_timestep_count - 1]


def _add_tracking_errors(hands: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Add drift, jitter and dropouts. They also keep a synthetic transition from being smoother than a stroke."""
    palm_shape = (len(hands), 2, 1, 3)
    speeds = np.nan_to_num(np.linalg.norm(np.gradient(hands, axis=0), axis=-1).mean(axis=-1))[..., None, None]
    speeds = speeds.clip(0, 0.2)
    drift = gaussian_filter1d(rng.normal(size=palm_shape), 2.5, axis=0) * rng.uniform(0, MAX_DRIFT) * (1 + 15 * speeds)
    jitter = rng.standard_normal(hands.shape, np.float32) + rng.normal(scale=0.7, size=palm_shape)
    jitter_scales = MAX_JITTER * rng.random() ** 2 * rng.lognormal(sigma=0.5, size=speeds.shape)
    jitter_scales *= 1 + rng.uniform(0, MAX_BLUR_FACTOR) * speeds
    noisy_hands: FloatArray = (hands + drift + jitter * jitter_scales).astype(np.float32)
    dropout_mask = rng.random((len(hands), 2)) < rng.uniform(0, MAX_DROPOUT_PROBABILITY)
    noisy_hands[maximum_filter1d(dropout_mask, DROPOUT_TIMESTEPS, axis=0)] = np.nan
    return noisy_hands
