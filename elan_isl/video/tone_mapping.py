"""Converting HDR pixels to SDR, following ITU-R BT.2100 and BT.2408.

FFmpeg's own conversion takes seconds to set up for each video.
"""

from functools import cache

import cv2
import numpy as np
from av.video.reformatter import ColorTrc
from numpy.typing import NDArray

HDR_TRANSFERS = (ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084)
"""Hybrid log-gamma (HLG) and the perceptual quantizer (PQ)."""
REFERENCE_WHITE_NITS = 203
HLG_PEAK_NITS = 1000
HLG_SYSTEM_GAMMA = 1.2
PQ_PEAK_NITS = 10_000
SDR_GAMMA = 2.4
KNEE = 0.6
"""The fraction of reference white above which highlights are compressed."""
LINEAR_STEPS = 16_384
"""The number of entries of the encoding table for each multiple of reference white."""
BT2020_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])
BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])


def convert_to_sdr(pixels: NDArray[np.uint8], transfer: int) -> NDArray[np.uint8]:
    """Return the BT.709 form of the BT.2020 RGB `pixels`, which are encoded with `transfer`, one of HDR_TRANSFERS."""
    light = cv2.LUT(pixels, _build_decoding_table(transfer))
    peak_nits = PQ_PEAK_NITS
    if transfer == ColorTrc.ARIB_STD_B67:
        peak_nits = HLG_PEAK_NITS
        gain = cv2.transform(light, BT2020_LUMINANCE) ** (HLG_SYSTEM_GAMMA - 1)
        light = cv2.multiply(light, cv2.merge([gain] * 3))
    table = _build_encoding_table()
    steps = cv2.transform(light, BT2020_TO_BT709 * (peak_nits / REFERENCE_WHITE_NITS * LINEAR_STEPS))
    return table[steps.clip(0, len(table) - 1).astype(np.uint16)]


@cache
def _build_decoding_table(transfer: int) -> NDArray[np.float32]:
    """Return the linear light of each 8-bit signal value, as a fraction of the peak."""
    signal = np.linspace(0, 1, 256)
    if transfer == ColorTrc.ARIB_STD_B67:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    else:
        power = signal ** (1 / 78.84375)
        light = ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    return light.astype(np.float32)


@cache
def _build_encoding_table() -> NDArray[np.uint8]:
    light = np.arange(2**16) / LINEAR_STEPS
    compressed = np.where(light < KNEE, light, KNEE + (1 - KNEE) * np.tanh((light - KNEE) / (1 - KNEE)))
    table: NDArray[np.uint8] = np.round(255 * compressed ** (1 / SDR_GAMMA)).astype(np.uint8)
    return table
