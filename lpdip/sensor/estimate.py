"""Estimating read and shot noise from one image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.sensor.blocks import Blocks, measure
from lpdip.sensor.cfa import CFA, as_cfa
from lpdip.sensor.noise import Noise
from lpdip.sensor.sampling import as_mosaic
from lpdip_kernels import Array

MOST_BRIGHTNESS_BINS = 8
SMALLEST_GROUP = 8  # blocks
FLATNESS_QUANTILES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9)
LEAK = 0.15  # the share of the middle band's texture that is expected in the quiet band
LEAK_DOUBT = 0.5  # its uncertainty, large since the errors of groups do not cancel
MODEL_DOUBT = 0.02
EVIDENCE = 6.0  # the fall in χ² that earns a model one more parameter
REWEIGHTINGS = 5


def estimate_noise(
    raw: ArrayLike, cfa: CFA | str | ArrayLike | None = None, *, channel_axis: int | None = None
) -> Noise:
    """Estimate read and shot noise from a mosaic, or a plain image, alone.

    The noise must be independent from pixel to pixel, as in raw data. It is measured where the
    image is flattest at each brightness, on a sample of at most half a megapixel.

    Parameters
    ----------
    raw : array_like
        A mosaic with black at zero, whose non-finite readings are ignored. Without `cfa`, a
        plain image with any number of axes.
    cfa : CFA or str, optional
        The filter array.
    channel_axis : int, optional
        The axis of a plain image's channels, which are estimated separately.

    Returns
    -------
    Noise
        `sigma` and `gain` in the units of `raw`, for each of `cfa.filters` or each channel. The
        gain is zero, and colours share a value, unless the image shows otherwise.

    Examples
    --------
    >>> from lpdip import mosaic
    >>> ramp = np.linspace(0, 1000, 512)[:, None, None] * np.ones((512, 3))
    >>> noise = estimate_noise(mosaic(ramp, "xtrans", Noise(sigma=10, gain=2), rng=0), "xtrans")
    >>> noise.sigma.round(-1), noise.gain.round()
    (array([10., 10., 10.]), array([2., 2., 2.]))
    """
    if cfa is None:
        fits = [_estimate(plane, None, shot=True) for plane in _planes(raw, "raw", channel_axis)]
        sigma, gain = np.concatenate(fits, axis=1)
        return Noise(sigma[0], gain[0]) if channel_axis is None else Noise(sigma, gain)
    if channel_axis is not None:
        raise ValueError("channel_axis is for plain images: a mosaic has one channel")
    readings, cfa = as_mosaic(raw), as_cfa(cfa)
    return Noise(*np.broadcast_to(_estimate(readings, cfa, shot=True), (2, len(cfa.filters))))


def estimate_sigma(image: ArrayLike, channel_axis: int | None = None) -> float:
    """The standard deviation of white noise in a plain image with any number of axes.

    Channels are estimated separately, and give their root mean square.

    Examples
    --------
    >>> signal = np.sin(np.arange(5000) / 50) + np.random.default_rng(0).normal(0, 0.1, 5000)
    >>> round(estimate_sigma(signal), 2)
    0.1
    """
    planes = _planes(image, "image", channel_axis)
    sigmas = [_estimate(plane, None, shot=False)[0, 0] for plane in planes]
    return float(np.hypot.reduce(sigmas) / np.sqrt(len(sigmas)))


def _planes(values: Any, name: str, channel_axis: int | None) -> list[Array]:
    image = checks.real_array(values, name)
    if image.ndim < 1 + (channel_axis is not None):
        raise ValueError(f"{name} needs an axis besides its channels, but has shape {image.shape}")
    if channel_axis is not None and channel_axis not in range(-image.ndim, image.ndim):
        raise ValueError(f"channel_axis {channel_axis!r} is not an axis of {image.shape}")
    with checks.kernels_beside(image) as kernels:
        checks.require_finite(image, name)
        return (
            [image] if channel_axis is None else list(kernels.xp.moveaxis(image, channel_axis, 0))
        )


def _estimate(image: Array, cfa: CFA | None, shot: bool) -> np.ndarray:
    """(2, colours): sigma and gain."""
    with checks.kernels_beside(image) as kernels:
        blocks = measure(image, cfa, kernels)
    if blocks is None:
        raise ValueError("raw has too few finite readings to estimate its noise; give sigma")
    colours = blocks.levels.shape[1]
    groups = _Groups.of(blocks)
    if not groups.quiet.any():
        return np.zeros((2, colours))
    # A model's columns say which of the colours' variances and gains each parameter sets.
    shared, separate, absent = np.ones((colours, 1)), np.eye(colours), np.zeros((colours, 0))
    kinds = [(separate, separate), (separate, shared), (shared, shared)] if shot else []
    kinds += [(separate, absent), (shared, absent)]
    models = [
        np.block([[read, np.zeros_like(gain)], [np.zeros_like(read), gain]]) for read, gain in kinds
    ]
    doubt = groups.doubt(None)
    for _ in range(REWEIGHTINGS):
        doubt = groups.doubt(groups.fit(models[0], doubt)[0])
    fits = [groups.fit(model, doubt) for model in models]
    costs = [fit[1] + EVIDENCE * model.shape[1] for fit, model in zip(fits, models, strict=True)]
    variance, gain = fits[int(np.argmin(costs))][0].reshape(2, colours)
    return np.array([np.sqrt(variance), gain]) * blocks.unit


@dataclass(frozen=True, eq=False)
class _Groups:
    """Sums over blocks of like brightness and flatness.

    The responses are linear in the parameters: each colour's read variance, then each one's gain.
    """

    quiet: np.ndarray  # (groups, colours)
    freedom: np.ndarray  # (groups, colours): the degrees of freedom in `quiet`
    quiet_response: np.ndarray  # (groups, colours, parameters)
    middle: np.ndarray  # like `quiet`, scaled to the same degrees of freedom
    middle_response: np.ndarray

    @classmethod
    def of(cls, blocks: Blocks) -> "_Groups":
        order, starts, ends = _grouping(blocks)

        def total(values: np.ndarray) -> np.ndarray:
            return np.add.reduceat(values[order], starts)[ends]

        signal = blocks.levels.clip(0)
        to_quiet, to_middle = blocks.quiet_response, blocks.middle_response
        freedom = total(to_quiet.sum(axis=2))
        share = freedom / total(to_middle.sum(axis=1)).clip(1)[:, None]
        return cls(
            total(blocks.quiet),
            freedom,
            total(np.concatenate([to_quiet, to_quiet * signal[:, None]], axis=2)),
            share * total(blocks.middle)[:, None],
            share[..., None] * total(np.hstack([to_middle, to_middle * signal]))[:, None],
        )

    def doubt(self, parameters: np.ndarray | None) -> np.ndarray:
        """The standard error of each energy: from chance, and from texture."""
        if parameters is None:
            noise, texture = self.quiet, (self.middle - self.quiet).clip(0)
        else:
            noise = np.maximum(self.quiet_response @ parameters, self.quiet / 2)
            texture = np.maximum(self.middle - self.middle_response @ parameters, 0)
        chance = noise * np.sqrt(2 / self.freedom.clip(1e-9) + MODEL_DOUBT**2)
        return np.hypot(chance, LEAK_DOUBT * texture) + 1e-12 * np.median(self.quiet) + 1e-100

    def fit(self, model: np.ndarray, doubt: np.ndarray) -> tuple[np.ndarray, float]:
        """Weighted least squares with no negative parameter: the parameters, and χ²."""
        response = (self.quiet_response - LEAK * self.middle_response) / doubt[..., None]
        response = response.reshape(doubt.size, -1)
        target = ((self.quiet - LEAK * self.middle) / doubt).ravel()
        while True:
            design = response @ model
            norms = np.linalg.norm(design, axis=0).clip(1e-300)
            solution = np.linalg.lstsq(design / norms, target, rcond=1e-9)[0]
            if (solution >= 0).all():
                parameters = model @ (solution / norms)
                return parameters, float(np.sum((response @ parameters - target) ** 2))
            model = np.delete(model, solution.argmin(), axis=1)


def _grouping(blocks: Blocks) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An order of the blocks, where its groups start, and which groups to keep."""
    count = len(blocks.coarse)
    bins = int(np.clip(count // (4 * SMALLEST_GROUP), 1, MOST_BRIGHTNESS_BINS))
    order: list[np.ndarray] = []
    starts, keep = [], []
    for alike in np.array_split(np.argsort(blocks.levels.sum(axis=1), kind="stable"), bins):
        cuts = [0]
        for quantile in FLATNESS_QUANTILES:
            if (cut := round(quantile * len(alike))) >= cuts[-1] + SMALLEST_GROUP:
                cuts.append(cut)
        starts += [sum(map(len, order)) + cut for cut in cuts]
        keep += [True] * len(cuts)
        order.append(alike[np.argsort(blocks.coarse[alike], kind="stable")])
    return np.concatenate(order), np.array(starts), np.array(keep)
