"""Enclosing the exact TV_p minimisers in balls, from the solver's inexact results.

The search solves at *candidates* (alpha, p). Four of those are the *corners* of a *cell* of
parameters. From the corners' images u and dual fields φ, `bounds` finds balls that must hold the
exact minimiser at every point of the cell, and so bounds the error that any of them could have.

This file measures the inner products and variations that `bounds` needs, afresh and in float64. A
proof therefore does not rest on the solver's arithmetic, nor on its having converged.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lpdip.tv.checks import checked_skew
from lpdip.tv.learning.assessment import Assessment, Candidate, Iterate
from lpdip.tv.learning.bounds import ROUNDOFF, Balls, blending_loss, rounding_allowance
from lpdip.tv.learning.training_set import Stacks
from lpdip.tv.norms import conjugate, divergence, lp_norm
from lpdip_kernels import Array
from lpdip_kernels.host import in_threads

PIXELS_WORTH_A_THREAD = 1 << 13


@dataclass(eq=False)
class Corner:
    """An iterate at one candidate. The exact minimiser's error is within `radius` of `error`."""

    candidate: Candidate
    iterate: Iterate
    correction: Array  # `(α/2) div φ`, flattened: what the dual field adds to the noisy image
    variations: dict[float, Array] = field(default_factory=dict)  # of u, by p
    error: float = math.nan
    radius: float = math.nan


class Enclosure:
    """Each method reads from the device once, however many corners or cells it is given."""

    def __init__(self, assessment: Assessment) -> None:
        self.images, self.weights = assessment.images, assessment.weights
        self.xp = self.images.kernels.xp
        self.pair = [self._flat(self.images.noisy), self._flat(self.images.clean)]

    def corners(self, found: Sequence[tuple[Candidate, Iterate]]) -> list[Corner]:
        corners = self._each(lambda pair: Corner(pair[0], pair[1], self._correction(*pair)), found)
        if not corners:
            return []
        rows = self.images.read(self._each(lambda corner: self._moments([corner]), corners))
        for corner, row in zip(corners, rows, strict=True):
            corner.error, corner.radius = self._balls([corner], row, 1.0).around(0)
        return corners

    def cells(self, cells: Sequence[Sequence[Corner]]) -> list[tuple[Balls, Balls]]:
        """The balls that hold each cell's minimisers; and the same if blending p lost nothing.

        A cell is four corners, by alpha and then by p. Two corners stand for the tail of all
        larger alphas, where their fields stay feasible.
        """
        is_tail = [len(corners) == 2 for corners in cells]
        cells = [[*corners, *corners][:4] for corners in cells]
        rows = self.images.read(
            self._each(lambda k: self._moments(cells[k], is_tail[k]), range(len(cells)))
        )
        found = []
        for corners, row in zip(cells, rows, strict=True):
            first, last = corners[0].candidate, corners[-1].candidate
            loss = blending_loss(first.p, last.p, checked_skew(first.skew, self.images.ndim))
            found.append((self._balls(corners, row, loss), self._balls(corners, row, 1.0)))
        return found

    def _each(self, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        if self.images.pixels < PIXELS_WORTH_A_THREAD:
            return list(map(work, items))
        return in_threads(work, items, like=self.pair[0])

    def _correction(self, candidate: Candidate, iterate: Iterate) -> Array:
        """`(α/2) div φ`, after shrinking φ to be surely feasible."""
        weights = candidate.alpha / 2 * self.weights(candidate)
        q, margin = float(conjugate(candidate.p)), 1 + 100 * self.images.ndim * ROUNDOFF
        fields = (dual.astype(np.float64) for stack in iterate.dual for dual in stack)
        return self._flat(
            [divergence(x / self.xp.maximum(margin * lp_norm(x, q), 1), weights) for x in fields]
        )

    def _moments(self, corners: Sequence[Corner], is_tail: bool = False) -> Array:
        """The inner products and variations that `Balls` needs, as one row on the device.

        A tail pairs its fields with the mean image, which has no variation for alpha to multiply.
        The images are centred, so that mean is zero.
        """
        xp = self.xp
        if is_tail:
            images = [xp.zeros_like(self.pair[0])] * len(corners)
            variations = xp.zeros(len(corners) ** 2)
        else:
            images = [self._flat(corner.iterate.u) for corner in corners]
            variations = xp.stack(
                [self._variation(corner, norm.candidate) for norm in corners for corner in corners]
            )
        rows = xp.stack(self.pair + images + [corner.correction for corner in corners])
        return xp.concatenate([(rows @ rows.T).ravel() / self.images.pixels, variations])

    def _variation(self, corner: Corner, norm: Candidate) -> Array:
        if norm.p not in corner.variations:
            variation = self.images.variation(corner.iterate.u, norm.p, self.weights(norm))
            corner.variations[norm.p] = variation
        return corner.variations[norm.p]

    def _balls(self, corners: Sequence[Corner], moments: np.ndarray, loss: float) -> Balls:
        count, candidates = len(corners), [corner.candidate for corner in corners]
        gram = moments[: -(count**2)].reshape(2 * count + 2, -1)
        alphas = np.array([[candidate.alpha] for candidate in candidates])
        penalties = alphas * moments[-(count**2) :].reshape(count, count)
        flow = max(candidate.alpha * self.weights(candidate).sum() for candidate in candidates)
        size = math.sqrt(gram.diagonal().max())
        rounding = rounding_allowance(self.images.pixels, size, penalties.max(), flow)
        return Balls.of(gram, penalties, loss, rounding)

    def _flat(self, stacks: Stacks) -> Array:
        return self.xp.concatenate([stack.ravel() for stack in stacks]).astype(float, copy=False)
