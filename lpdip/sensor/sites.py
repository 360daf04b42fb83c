"""A mosaic as one record a pixel, which is how the pre-trained network's kernels take it."""

import numpy as np

from lpdip.sensor.cfa import CFA

SITE = 6  # floats in a record, with these offsets:
READING, RESPONSE, SIGMA, GAIN = 0, 1, 4, 5  # the response is to red, green and blue; 0 if missing


def redness(cfa: CFA) -> np.ndarray:
    """The mean share of red in the response, at each of the 2×2 parities of row and column."""
    weights = cfa.weights((48, 48))
    red = weights[..., 0] / np.maximum(weights.sum(axis=2), np.finfo(np.float32).tiny)
    return red.reshape(24, 2, 24, 2).mean(axis=(0, 2))


def site_table(cfa: CFA, sigma: float | np.ndarray, gain: float | np.ndarray) -> np.ndarray:
    """The records of an array's tile, with no readings yet. The noise may differ by filter."""
    table = np.zeros((len(cfa.filters), SITE), np.float32)
    table[:, RESPONSE:SIGMA], table[:, SIGMA], table[:, GAIN] = cfa.filters, sigma, gain
    return table[cfa.tile]
