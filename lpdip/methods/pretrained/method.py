"""The settings of the pre-trained method."""

from __future__ import annotations

import dataclasses
import functools
import os
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from lpdip import checks
from lpdip.methods.pretrained import fit
from lpdip.methods.pretrained.canvas import Runner
from lpdip.methods.pretrained.choice import restorer_for
from lpdip.methods.pretrained.ensemble import VIEWS, Ensemble
from lpdip.methods.pretrained.model import SHIPPED, Weights
from lpdip.methods.protocol import Layout, Observation, Report, Restorer
from lpdip.sensor.sites import red_parity
from lpdip_kernels import Kernels

VIEWED_PIXELS = 2**23  # by default, as many views as keep a mosaic's total below this
TILE_SIDE = 896
LEAST_MARGIN = 64  # readings further away change a result by no more than float32's rounding
VOLUME_MARGIN, DEPTH_MARGIN = 16, 8  # More context changes a volume by far less than its error.
BYTES_PER_PIXEL, BYTES_PER_VALUE = 600, 80

FEWEST_STEPS, MOST_STEPS = 40, 96  # a shorter fit has no time to settle, and does harm
LEAST_NOISE = 0.01  # of white; without noise the fit gains on average, but harms some images
PIXELS_A_STEP = 1600  # by default a small mosaic gets fewer steps, having less to teach


@dataclass(frozen=True)
class Pretrained:
    """A trained network that takes the filter array and the noise level as inputs.

    By default a mosaic, a grey image or a colour image takes one pass. Other channels take one
    or two each, and readings through another operator take ten times as many, by plug and play.

    The fit, which is for mosaics, restores one, takes that result as the truth, reads it again at
    other offsets with fresh noise, and trains on those readings. Its cost does not grow with size.

    Parameters
    ----------
    weights : path, optional
        A file from `lpdip train`, instead of the shipped weights.
    steps : int or None
        Steps of the fit; 0 skips it. None means 96, fewer for a small mosaic, and none
        below 64,000 pixels or with noise below 1% of white.
    views : int, optional
        How many of the eight flips and turns of the mosaic to restore and average. By default
        1 if `steps` is 0, and otherwise from 8 at one megapixel down to 1 above four.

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

    def __post_init__(self) -> None:
        if not isinstance(self.weights, str | os.PathLike | None):
            raise TypeError(f"weights must be the name of a file, not {self.weights!r}")
        if self.steps is not None:
            checks.whole_number(self.steps, "steps", least=0)
        if self.views is not None and checks.whole_number(self.views, "views") > len(VIEWS):
            raise ValueError(f"views must be at most {len(VIEWS)}, not {self.views}")

    @classmethod
    def best(cls, **changes: Any) -> Pretrained:
        """The fit and up to eight views: about 0.16 dB better on a mosaic, in 20 times the time."""
        return cls(**{"steps": None} | changes)

    def layout(self, observation: Observation) -> Layout:
        channels = observation.image_shape[-1]
        if not observation.is_mosaic:
            if self.steps or (self.views or 1) > 1:
                raise ValueError("the pre-trained method's steps and views are for mosaics alone")
            if not self._trained.knows_plain_images:
                raise ValueError(
                    f"weights {os.fspath(self.weights or '')!r} was trained on mosaics alone: "
                    "use the shipped weights, or train with it as the start and with no cfa"
                )
            design, per_pixel = self._trained.design, BYTES_PER_PIXEL + BYTES_PER_VALUE * channels
            layout = Layout(TILE_SIDE, max(design.reach, LEAST_MARGIN), per_pixel, design.multiple)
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
        design, steps = self._trained.design, self._steps(observation)
        preparation = fit.cost(observation, steps) / self._views(observation) if steps else 0
        margin = max(design.reach, LEAST_MARGIN)
        is_small = observation.raw.size <= (TILE_SIDE + 2 * margin) ** 2
        side = max(observation.shape) if is_small else TILE_SIDE
        return Layout(side, margin, BYTES_PER_PIXEL, design.multiple, False, preparation)

    def prepare(
        self, observation: Observation, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Restorer:
        runner = Runner(self._trained)
        if observation.cfa is None or not observation.is_mosaic:
            return restorer_for(observation, runner, kernels)
        ensemble = Ensemble(runner, self._views(observation), red_parity(observation.cfa))
        if steps := self._steps(observation):
            return fit.fitted(ensemble, observation, steps, kernels, rng, report)
        return ensemble

    @property
    def _trained(self) -> Weights:
        path = os.path.abspath(SHIPPED if self.weights is None else self.weights)
        try:
            status = os.stat(path)
        except OSError:
            return Weights.load(self.weights)  # which names the cause
        return _loaded(path, status.st_ino, status.st_mtime_ns, status.st_size)

    def _steps(self, observation: Observation) -> int:
        if self.steps is not None:
            return self.steps
        sigma, gain = observation.typical_noise()
        if np.mean(gain / 4 + sigma**2) < LEAST_NOISE**2:
            return 0
        steps = min(MOST_STEPS, observation.raw.size // PIXELS_A_STEP)
        return steps if steps >= FEWEST_STEPS else 0

    def _views(self, observation: Observation) -> int:
        if self.views is not None:
            return self.views
        affordable = min(max(VIEWED_PIXELS // observation.raw.size, 1), len(VIEWS))
        return 1 if self.steps == 0 else affordable


@functools.lru_cache(maxsize=2)
def _loaded(path: str, *version: int) -> Weights:
    return Weights.load(path)
