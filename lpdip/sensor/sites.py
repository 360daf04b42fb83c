"""Readings as records, which is how the pre-trained network's kernels take them.

A pixel has one record in a mosaic or a grey image, and one for each channel in a colour image.
"""

from typing import Any

import numpy as np
from numpy import float32

from lpdip.sensor.cfa import CFA
from lpdip.sensor.triples import times, triple
from lpdip_kernels.formulas import ONE, ZERO
from lpdip_kernels.jit import formula

SITE = 7  # A record has this many floats, at the offsets below.
READING = 0
RESPONSE = 1  # To red, green and blue. All three are 0 for a missing reading.
SIGMA, GAIN = 4, 5  # The noise's variance is `sigma² + gain * signal`.
WEIGHT = 6  # The reading's precision, as a fraction of the total at its pixel.

GREY = float32(0.25)  # The precisions of a pixel's readings are compared at this signal.
TINY = float32(1e-30)  # This is added to divisors that may be 0.


def redness(cfa: CFA) -> np.ndarray:
    """The mean fraction of red in the response, at each of the 2×2 parities of row and column."""
    weights = cfa.weights((48, 48))
    red = weights[..., 0] / np.maximum(weights.sum(axis=2), np.finfo(np.float32).tiny)
    return red.reshape(24, 2, 24, 2).mean(axis=(0, 2))


def red_parity(cfa: CFA) -> tuple[int, int]:
    """The row and column, each 0 or 1, of the reddest sites."""
    return divmod(int(redness(cfa).argmax()), 2)


def site_table(cfa: CFA, sigma: float | np.ndarray, gain: float | np.ndarray) -> np.ndarray:
    """The records of an array's tile, with no readings yet. The noise may differ by filter."""
    table = np.zeros((len(cfa.filters), SITE), np.float32)
    table[:, RESPONSE:SIGMA], table[:, SIGMA], table[:, GAIN] = cfa.filters, sigma, gain
    table[:, WEIGHT] = 1
    return table[cfa.tile]


@formula
def normalised(sites: Any, at: int) -> Any:
    """A reading and its response, scaled so that white reads 1, and the scaling factor.

    All are 0 for a missing reading.
    """
    response = triple(sites, at + RESPONSE)
    white = response[0] + response[1] + response[2]
    factor = ONE / white if white > ZERO else ZERO
    return sites[at + READING] * factor, times(response, factor), factor


@formula
def set_weights(sites: Any, first: int, count: int) -> None:
    """Give the `count` readings of a pixel weights that add up to 1, by their precision."""
    total = ZERO
    for at in range(first, first + SITE * count, SITE):
        variance = sites[at + SIGMA] * sites[at + SIGMA] + GREY * sites[at + GAIN]
        is_present = max(triple(sites, at + RESPONSE)) > ZERO
        sites[at + WEIGHT] = ONE / (min(variance, ONE / TINY) + TINY) if is_present else ZERO
        total += sites[at + WEIGHT]
    for at in range(first, first + SITE * count, SITE):
        sites[at + WEIGHT] = sites[at + WEIGHT] / total if total > ZERO else ZERO
