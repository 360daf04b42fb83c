"""The variational deep image prior of Park, Lee, Jeong and Yoon, and our cheaper form of it."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from lpdip import checks
from lpdip.methods.prior.bm3d_finish import finish, require_bm3d
from lpdip.methods.protocol import Layout, Observation, Report, Restorer, Tile
from lpdip.tv.checks import checked_p
from lpdip_kernels import Array, Kernels

TILE_SIDE, MARGIN = 768, 16


@dataclass(frozen=True)
class VDIP:
    """A U-Net fitted to this one mosaic, with no training data.

    The network turns a fixed random code into an image whose readings are to match a target.
    After a warm-up the code is jittered afresh at each step, and the target drifts from the
    readings towards the network's own. Both keep it from learning the noise. Our form adds

        noise × (chroma × mean |∇ chrominance|_p + luma × mean |∇ luminance|_p)

    to the mean squared error, and returns a running mean. `VDIP.paper()` is the published one.

    Parameters
    ----------
    width, skip, levels, upsample
        Of the `nn.UNet`. By default the width follows the image's size.
    steps, warmup : int, optional
        In all, and before the jitter starts. By default they follow the image's size.
    jitter : float, optional
        Its standard deviation, where the code's is 0.1. More smooths more. By default it follows
        the noise and the image's size.
    rate : float
        Adam's.
    chroma, luma, p : float
        The TV_p penalty.
    average : float
        The fraction of the steps so far that the running mean remembers. 0 returns the result for
        the code without jitter, and moves the target by that too, at a second pass a step.
    inputs : int
        The code's channels.
    plain : bool
        Fit as the paper does: through a sigmoid, with all readings weighted alike. Otherwise the
        output is linear and centred, readings count by their noise, and stars are kept.
    bm3d : bool
        Finish with the `bm3d` package, whose licence is non-commercial.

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
    rate: float = 0.005
    chroma: float = 0.13
    luma: float = 0.02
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

    @classmethod
    def paper(cls, **changes: Any) -> VDIP:
        """The published method, with any `changes`. At its lowest noise it has `warmup=1200`.

        The paper does not give the jitter, the rate or the number of steps.
        """
        network = cls(width=128, skip=128, inputs=32, levels=5, plain=True)
        loop = dataclasses.replace(network, steps=3000, warmup=500, jitter=0.04, rate=0.01)
        published = dataclasses.replace(loop, chroma=0, luma=0, average=0)
        return dataclasses.replace(published, **changes)

    def settled(self, pixels: int, noise: float) -> VDIP:
        """With every default chosen, for `noise` as a fraction of the scene's contrast."""
        size = pixels / 256**2
        steps = self.steps or max(500, 50 * round(24 * size**0.4))
        # The fewer the pixels, the more easily the network learns their noise.
        jitter = min(0.125 * noise / size**0.42, 0.5)
        return dataclasses.replace(
            self,
            width=self.width or (32 if size <= 0.25 else 48 if size <= 0.6 else 64),
            steps=steps,
            warmup=steps * 3 // 10 if self.warmup is None else self.warmup,
            jitter=jitter if self.jitter is None else self.jitter,
        )

    def layout(self, mosaic: Observation) -> Layout:
        if self.bm3d:
            require_bm3d()
        width = self.settled(min(math.prod(mosaic.shape), TILE_SIDE**2), 0).width or 0
        per_pixel = 36 * width + 24 * self.skip + 12 * self.inputs + 400
        return Layout(TILE_SIDE, MARGIN, per_pixel, blend=True)

    def prepare(
        self, mosaic: Observation, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Restorer:
        return self._restore

    def _restore(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        from lpdip.methods.prior.fit import Fit
        from lpdip.methods.prior.loop import run

        fit = Fit(self, tile, kernels, rng)
        run(fit, report)
        return finish(fit.image(), tile, fit.units.variance, kernels) if self.bm3d else fit.image()
