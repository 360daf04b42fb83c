"""The settings of the pre-trained method."""

from __future__ import annotations

import dataclasses
import functools
import math
import os
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from lpdip import checks
from lpdip.methods.pretrained import fit
from lpdip.methods.pretrained.canvas import Runner
from lpdip.methods.pretrained.choice import restorer_for
from lpdip.methods.pretrained.ensemble import VIEWS, AveragingRunner, Ensemble
from lpdip.methods.pretrained.model import SHIPPED, Weights
from lpdip.methods.protocol import Layout, Observation, Report, Restorer
from lpdip.sensor.sites import red_parity
from lpdip_kernels import Kernels

VIEWED_PIXELS = 2**23  # `best` takes as many views as keep an image's total below this.
TILE_SIDE = 896
LEAST_MARGIN = 64  # Readings further away change a result by no more than float32's rounding.
BLUR_MARGIN = 24  # Beyond a blur's overhang. Its tiles then differ by far less than their error.
VOLUME_MARGIN, DEPTH_MARGIN = 16, 8  # More context changes a volume by far less than its error.
BYTES_PER_PIXEL, BYTES_PER_VALUE = 600, 80

FEWEST_STEPS, MOST_STEPS = 40, 96  # A shorter fit has no time to settle, and does harm.
# As a fraction of white. With less noise the fit gains on average, but harms some images.
MIN_SIGMA_TO_FIT = 0.01
MAX_CORRELATION_TO_FIT = 1.1  # Up to this `Noise.correlation`, the noise counts as white.
PIXELS_A_STEP = 1600  # By default a small image gets fewer steps, having less to teach.


@dataclass(frozen=True)
class Pretrained:
    """A trained network that takes the filter array and the noise level as inputs.

    By default a mosaic, a grey image or a colour image takes one pass. Other channels take one
    or two each, and readings through another operator take ten times as many, by plug and play.

    The fit restores a mosaic, a plain image or a stack, takes that result as the truth, reads it
    again with fresh noise, and trains on those readings. Its cost does not grow with size.

    Parameters
    ----------
    weights : path, optional
        A file from `lpdip train`, instead of the shipped weights.
    steps : int or None
        Steps of the fit; 0 skips it. None means 96, fewer for a small image, and none
        below 64,000 pixels, with noise that is correlated or below 1% of white, or through a blur.
    views : int, optional
        How many of the eight flips and turns of the image to restore and average. By default
        1 if `steps` is 0, or through a blur, and otherwise from 8 at one megapixel down to 1 for a
        large mosaic and 2 for a large plain image.

    Examples
    --------
    >>> import lpdip
    >>> raw = lpdip.mosaic(np.full((16, 16, 3), (600, 2000, 900)), "xtrans")
    >>> rgb = lpdip.demosaic(raw, "xtrans", Pretrained(), sigma=0)
    >>> rgb[0, 0].round().tolist()
    [600.0, 2000.0, 900.0]
    """

    weights: str | os.PathLike[str] | None = None
    steps: int | None = 0
    views: int | None = None

    axes: ClassVar[int] = 3
    gives_errors: ClassVar[bool] = True
    is_learned: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not isinstance(self.weights, str | os.PathLike | None):
            raise TypeError(f"weights must be the name of a file, not {self.weights!r}")
        if self.steps is not None:
            checks.whole_number(self.steps, "steps", least=0)
        if self.views is not None and checks.whole_number(self.views, "views") > len(VIEWS):
            raise ValueError(f"views must be at most {len(VIEWS)}, not {self.views}")

    @classmethod
    def best(cls, **changes: Any) -> Pretrained:
        """The fit and up to eight views: 0.1 to 0.2 dB better, in 20 times the time."""
        return cls(**{"steps": None} | changes)

    def layout(self, observation: Observation) -> Layout:
        channels, steps = observation.image_shape[-1], self._steps(observation)
        preparation = fit.cost(observation, steps) / self._views(observation) if steps else 0
        design = self._trained.design
        margin = max(design.reach, LEAST_MARGIN)
        if observation.operator.overhang:
            margin = BLUR_MARGIN
        if not observation.is_mosaic:
            if not self._trained.knows_plain_images:
                raise ValueError(
                    f"weights {os.fspath(self.weights or '')!r} was trained on mosaics alone: "
                    "use the shipped weights, or train with it as the start and with no cfa"
                )
            per_pixel = BYTES_PER_PIXEL + BYTES_PER_VALUE * channels
            layout = Layout(TILE_SIDE, margin, per_pixel, design.multiple, False, preparation)
            if observation.operator.axes == 2:
                return layout
            # The network's own memory is that of one slice, however many there are.
            per_voxel = BYTES_PER_VALUE * channels + BYTES_PER_PIXEL // observation.shape[0]
            return dataclasses.replace(
                layout, margin=VOLUME_MARGIN, depth_margin=DEPTH_MARGIN, bytes_per_pixel=per_voxel
            )
        if channels != 3:
            raise ValueError(
                f"the pre-trained network reads mosaics of three bands, not {channels}: "
                'use the method "tvp" or "vdip"'
            )
        is_small = observation.raw.size <= (TILE_SIDE + 2 * margin) ** 2
        side = max(observation.shape) if is_small else TILE_SIDE
        return Layout(side, margin, BYTES_PER_PIXEL, design.multiple, False, preparation)

    def prepare(
        self, observation: Observation, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Restorer:
        weights, fitted = self._trained, None
        if steps := self._steps(observation):
            restore = _restorer(weights, None, fit.TARGET_VIEWS, observation, kernels)
            fitted = fit.fitted(weights, restore, observation, steps, kernels, rng, report)
        return _restorer(weights, fitted, self._views(observation), observation, kernels)

    @property
    def _trained(self) -> Weights:
        path = os.path.abspath(SHIPPED if self.weights is None else self.weights)
        try:
            status = os.stat(path)
        except OSError:
            return Weights.load(self.weights)  # which names the cause
        return _loaded(path, status.st_ino, status.st_mtime_ns, status.st_size)

    def _steps(self, observation: Observation) -> int:
        if self.steps == 0:
            return 0
        can_fit = observation.is_mosaic or observation.is_plain
        if self.steps is not None:
            if not can_fit:
                raise ValueError("the pre-trained method's steps are for mosaics and plain images")
            return self.steps
        # The fit simulates white noise, and a mosaic's is shown to the network as white.
        is_white = (
            observation.is_mosaic or max(observation.noise.correlation) <= MAX_CORRELATION_TO_FIT
        )
        sigma, gain = observation.typical_noise()
        if not (can_fit and is_white) or np.mean(gain / 4 + sigma**2) < MIN_SIGMA_TO_FIT**2:
            return 0
        steps = min(MOST_STEPS, math.prod(observation.shape) // PIXELS_A_STEP)
        return steps if steps >= FEWEST_STEPS else 0

    def _views(self, observation: Observation) -> int:
        if self.views is not None:
            return self.views
        if self.steps == 0 or not (observation.is_mosaic or observation.is_plain):
            return 1
        fewest = 1 if observation.is_mosaic else 2  # `AveragingRunner` needs two to hedge.
        return min(max(VIEWED_PIXELS // math.prod(observation.shape), fewest), len(VIEWS))


def _restorer(
    weights: Weights, fitted: Weights | None, views: int, observation: Observation, kernels: Kernels
) -> Restorer:
    runner = Runner(fitted or weights)
    if observation.cfa is not None and observation.is_mosaic:
        return Ensemble(runner, views, red_parity(observation.cfa))
    if views > 1:
        runner = AveragingRunner(weights, views, runner)
    return restorer_for(observation, runner, kernels)


@functools.lru_cache(maxsize=2)
def _loaded(path: str, *version: int) -> Weights:
    return Weights.load(path)
