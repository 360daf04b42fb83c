"""The variational deep image prior of Park, Lee, Jeong and Yoon, and our cheaper form of it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from lpdip import checks
from lpdip.methods.prior import bm3d_finish, units
from lpdip.methods.prior.loss import Loss
from lpdip.methods.prior.penalty import TotalVariation
from lpdip.methods.prior.preset import Preset, default_steps, default_width
from lpdip.methods.prior.recipe import Architecture, Recipe
from lpdip.methods.prior.statistics import TileStats
from lpdip.methods.prior.target import MovingTarget
from lpdip.methods.protocol import Layout, Observation
from lpdip.operators import Operator
from lpdip.tv.checks import checked_p
from lpdip_kernels import Array

TARGET_RATE = 0.01  # The paper's α + β.
MIN_NOISE_TO_SIGNAL = 0.05  # A little jitter helps even without noise.
PAPERS_LOW_NOISE = 0.045  # Of white. It lies between the paper's lowest level and the next.
MAX_OVERFITTING = 0.7  # Beyond it, no jitter makes the network forget noise that it has learned.
ROBUST = Loss(weighted=True, limit=4.0)


class Timetable(NamedTuple):
    """The settings that follow the readings."""

    steps: int
    warmup: int
    jitter: float
    alpha: float  # how fast the target returns to the readings
    stop: float = 0.0  # as in `Recipe`


@dataclass(frozen=True)
class VDIP(Preset):
    """A U-Net fitted to this one image's readings, with no training data.

    The network turns a fixed random code into an image whose readings are to match a target.
    After a warm-up the code is jittered afresh at each step, and the target drifts from the
    readings towards the network's own. Both keep it from learning the noise. Our form adds

        noise × (chroma × mean |∇ chrominance|_p + luma × mean |∇ luminance|_p),

    eased at the image's edges, to the squared error, and returns a running mean. `VDIP.paper()`
    is the published one.

    Parameters
    ----------
    width, skip, levels, upsample
        Of the `nn.UNet`. By default the width follows the image's size.
    steps, warmup : int, optional
        In all, and before the jitter starts. By default they follow the image's size and the
        operator, and in deep noise the warm-up ends once the misfit is down to that noise.
    jitter : float, optional
        Its standard deviation, where the code's is 0.1. More smooths more. By default it follows
        the noise, the width and the number of readings.
    rate : float
        Adam's, once it has warmed up.
    chroma, luma, p : float
        The TV_p penalty.
    average : float
        The fraction of the steps so far that the running mean remembers. 0 returns the result for
        the code without jitter, and moves the target by that too, at a second pass a step.
    inputs : int
        The code's channels.
    plain : bool
        Fit as the paper does: through a sigmoid, with all readings weighted alike. Otherwise the
        output is linear and centred, readings count by their noise, and outliers count for less.
    bm3d : bool
        Finish with the `bm3d` package, whose licence is non-commercial.

    References
    ----------
    Park, Lee, Jeong and Yoon, "Joint demosaicing and denoising based on a variational deep image
    prior neural network" (2020).

    Examples
    --------
    >>> import lpdip
    >>> raw = lpdip.mosaic(np.ones((16, 16, 3)) * [0.8, 0.5, 0.2], "RGGB", sigma=0.01, rng=0)
    >>> lpdip.demosaic(raw, "RGGB", VDIP(width=8, steps=50), rng=0).mean(axis=(0, 1)).round(1)
    array([0.8, 0.5, 0.2])
    """

    width: int | None = None
    skip: int = 8
    steps: int | None = None
    warmup: int | None = None
    jitter: float | None = None
    rate: float = 0.025
    chroma: float = 0.45
    luma: float = 0.07
    p: float = 1.5
    average: float = 0.1
    inputs: int = 16
    levels: int = 4
    upsample: Literal["nearest", "transposed"] = "nearest"
    plain: bool = False
    bm3d: bool = False

    def __post_init__(self) -> None:
        least = {"width": 1, "skip": 0, "steps": 1, "warmup": 0, "inputs": 1, "levels": 1}
        for name, count in least.items():
            if getattr(self, name) is not None or name in ("skip", "inputs", "levels"):
                checks.whole_number(getattr(self, name), name, count)
        for name in ("rate", "chroma", "luma", "average"):
            checks.non_negative_number(getattr(self, name), name)
        if self.jitter is not None:
            checks.non_negative_number(self.jitter, "jitter")
        checked_p(self.p)
        if self.upsample not in ("nearest", "transposed"):
            raise ValueError(f"upsample must be 'nearest' or 'transposed', not {self.upsample!r}")

    @staticmethod
    def paper(**changes: Any) -> VDIP:
        """The published method, with any `changes`.

        Its warm-up is 1200 steps at its lowest noise, and otherwise 500. The paper does not give
        the rate, the jitter or the number of steps; the last two follow the image's size.
        """
        return PaperVDIP(**changes)

    def architecture(self, pixels: int, operator: Operator) -> Architecture:
        width = self.width or default_width(pixels)
        return Architecture(self.inputs, width, self.skip, self.levels, self.upsample)

    def recipe(self, statistics: TileStats) -> Recipe:
        architecture = self.architecture(statistics.pixels, statistics.tile.operator)
        steps, warmup, jitter, alpha, stop = self._schedule(statistics, architecture.width)
        jitter = jitter if self.jitter is None else self.jitter
        output, loss = (units.sigmoid, Loss()) if self.plain else (units.linear, ROBUST)
        edge, smoothing = _edge_and_smoothing(statistics)
        penalty = TotalVariation(self.chroma, self.luma, self.p, edge, smoothing)
        return Recipe(
            architecture,
            steps,
            self.rate,
            output,
            loss,
            (penalty,) if self.chroma or self.luma else (),
            MovingTarget(warmup, jitter, alpha, TARGET_RATE - alpha, second_pass=not self.average),
            self.average,
            stop,
        )

    def _schedule(self, statistics: TileStats, width: int) -> Timetable:
        steps = self.steps or max(default_steps(statistics) // statistics.tile.operator.stride, 100)
        warmup = steps // 10 if self.warmup is None else self.warmup
        noise = max(statistics.noise_to_signal, MIN_NOISE_TO_SIGNAL)
        # The powers and factors below were fitted on training photographs. Noise is learned sooner
        # with more capacity for each reading, here beside a width of 32 on 128×128.
        capacity = width / 32 * 128**2 / max(statistics.count, 1)
        overfitting = noise * capacity**0.42
        # The less the readings count in the target, the more the jitter and the penalty do.
        alpha = min(0.003 * (0.19 / noise) ** 0.6, 0.005)
        stops = overfitting > MAX_OVERFITTING and self.warmup is None
        jitter = min(0.28 * overfitting, 0.3)
        return Timetable(steps, warmup, jitter, alpha, statistics.noise_fraction if stops else 0)

    def layout(self, observation: Observation) -> Layout:
        if self.bm3d:
            bm3d_finish.require_bm3d(observation.operator)
        return super().layout(observation)

    def _finish(self, image: Array, statistics: TileStats) -> Array:
        return bm3d_finish.finish(image, statistics) if self.bm3d else image


@dataclass(frozen=True)
class PaperVDIP(VDIP):
    """What `VDIP.paper` returns."""

    width: int | None = 128
    skip: int = 128
    rate: float = 0.01
    chroma: float = 0.0
    luma: float = 0.0
    average: float = 0.0
    inputs: int = 32
    levels: int = 5
    plain: bool = True

    def _schedule(self, statistics: TileStats, width: int) -> Timetable:
        warmup = self.warmup
        if warmup is None:
            warmup = 1200 if statistics.noise < PAPERS_LOW_NOISE else 500
        # Chosen on training photographs. A stronger jitter does its good, and then harm, sooner.
        size = max(statistics.count, 1) / 128**2
        breadth = (width / 32) ** 0.25
        noise = min(max(statistics.noise_to_signal, 0.1), 1)
        jitter = min(0.3 * noise**0.35 * breadth / size ** (1 / 3), 0.5)
        steps = self.steps or warmup + max(100, 10 * round(20 * size**0.4 / breadth))
        return Timetable(steps, warmup, jitter, alpha=0.003)


def _edge_and_smoothing(statistics: TileStats) -> tuple[float, float]:
    """Of the penalty. The less the readings say of where an edge is, the less it is sharpened."""
    operator = statistics.tile.operator
    if operator.stride > 1:
        return math.inf, 0.3
    edge, smoothing = (0.11, 0.001) if operator.pointwise else (0.5, 0.15)
    # In deep noise, grain that the fit has learned must not pass for edges and so protect itself.
    return edge + 1.8 * statistics.noise_fraction**2, smoothing
