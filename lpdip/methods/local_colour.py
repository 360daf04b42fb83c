"""The one colour that best explains the readings in a window about each pixel."""

from __future__ import annotations

import math

import numpy as np

from lpdip.sensor import CFA
from lpdip_kernels import Array, Kernels

WINDOW, WIDEST_WINDOW = 1.6, 6.0  # standard deviations, for filters one pixel wide and for any
RIDGE = 1e-3  # leaves alone a colour that a window hardly sees


def window_for(cfa: CFA) -> list[float]:
    """Gaussian taps, wide enough to take in every colour of this array."""
    sites = cfa.indices((64, 64))
    changes = np.mean([np.diff(sites, axis=0) != 0, np.diff(sites, axis=1).T != 0])
    deviation = WINDOW / max(changes, WINDOW / WIDEST_WINDOW)
    radius = math.ceil(3 * deviation)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / deviation) ** 2)
    return (taps / taps.sum()).tolist()


class LocalColour:
    """Least squares under `window`, for `responses` of shape (3, height, width)."""

    def __init__(self, responses: Array, window: list[float], kernels: Kernels) -> None:
        self.responses, self.window, self.xp = responses, window, kernels.xp
        pairs = [(j, k) for j in range(3) for k in range(j, 3)]
        self.moments = {(j, k): self.blur(responses[j] * responses[k]) for j, k in pairs}

    def blur(self, values: Array) -> Array:
        """With zeros beyond the edges."""
        (height, width), taps = values.shape, list(enumerate(self.window))
        padded = self.xp.pad(values, len(taps) // 2)
        down: Array = sum(tap * padded[i : i + height] for i, tap in taps)
        return sum(tap * down[:, i : i + width] for i, tap in taps)

    def improve(self, colour: list[Array], readings: Array) -> list[Array]:
        """The best red, green and blue, which stay at `colour` where the readings say nothing."""
        changes = [
            self.blur(self.responses[j] * readings)
            - sum(self.moments[min(j, k), max(j, k)] * colour[k] for k in range(3))
            for j in range(3)
        ]
        # Gaussian elimination on the upper triangle, then substitution.
        upper = dict(self.moments)
        for j in range(3):
            upper[j, j] = upper[j, j] + RIDGE
            for k in range(j + 1, 3):
                ratio = upper[j, k] / upper[j, j]
                changes[k] -= ratio * changes[j]
                for column in range(k, 3):
                    upper[k, column] = upper[k, column] - ratio * upper[j, column]
        for j in reversed(range(3)):
            changes[j] -= sum(upper[j, k] * changes[k] for k in range(j + 1, 3))
            changes[j] /= upper[j, j]
        return [colour[k] + changes[k] for k in range(3)]
