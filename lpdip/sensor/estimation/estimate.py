"""Estimating the noise of one image."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.sensor.cfa import CFA, as_cfa
from lpdip.sensor.clipping import mean_before_clipping
from lpdip.sensor.estimation.blocks import sample_blocks
from lpdip.sensor.estimation.cells import Cells, find_cells
from lpdip.sensor.estimation.fit import Given, fit_noise
from lpdip.sensor.estimation.texture import Verdict, judge
from lpdip.sensor.noise import Noise, as_noise
from lpdip.sensor.sampling import as_mosaic
from lpdip.sensor.shading import shading_at, stretch
from lpdip_kernels import Array

SURE = 0.5  # the log odds beyond which an image is taken to have no noise
# An 8-bit mosaic is mostly made from a finished photograph, whose grain can be nearly white. This
# is the least threshold that still finds noise of three levels.
SURE_OF_PICTURE = -2.5
CLEARLY = 2.0  # errors by which most cells must exceed a profile to overrule it
LEAST_ROOM = 0.25  # of a profile's variance, which the flatter cells must hold at the coarse scale
NOTHING = Noise()


@dataclasses.dataclass(frozen=True, eq=False)
class Plane:
    """What was measured in a mosaic or in one channel."""

    colours: slice  # its place among the image's filters or channels
    image: Array
    centres: np.ndarray  # of its blocks
    cells: Cells
    verdict: Verdict

    def own(self, values: Any) -> np.ndarray:
        """This plane's part of (..., colours). An array of many filters counts as one colour."""
        values = np.atleast_1d(values)
        values = values[..., self.colours] if values.shape[-1] > 1 else values
        return values if self.cells.levels.shape[1] > 1 else values.mean(axis=-1, keepdims=True)

    def unclipped(self, floor: float) -> Cells:
        """With the levels that a floor has lifted put back, lest read noise pass for shot noise."""
        if floor == -np.inf:
            return self.cells
        cells, deviation = self.cells, np.sqrt(self.verdict.variance)[:, None]
        levels = mean_before_clipping(cells.levels, deviation, floor / cells.unit)
        return dataclasses.replace(cells, levels=levels)

    def shading(self, noise: Noise) -> np.ndarray | None:
        """(cells, colours or 1): the root mean square of a noise's shading."""
        if noise.shading is None:
            return None
        squares = self.cells.mean(self.own(shading_at(noise.shading, self.centres.T)).T ** 2).T
        return np.sqrt(squares).clip(1e-6 * np.sqrt(squares.max()) or 1)


def estimate_noise(
    raw: ArrayLike,
    cfa: CFA | str | ArrayLike | None = None,
    *,
    channel_axis: int | None = None,
    sigma: ArrayLike | None = None,
    gain: ArrayLike | None = None,
    known: Noise | None = None,
) -> Noise:
    """Estimate the noise of a mosaic, or of a plain image, from the image alone.

    It is measured on a sample of at most a quarter of a megapixel.

    Parameters
    ----------
    raw : array_like
        A mosaic or, without `cfa`, a plain image with any number of axes. Non-finite readings are
        ignored.
    cfa : CFA or str, optional
        The filter array.
    channel_axis : int, optional
        The axis of a plain image's channels.
    sigma, gain : float or sequence of float, optional
        A read noise or a gain to hold fixed, as in `Noise`.
    known : Noise, optional
        What a file or a calibration says. Its offset, shading, limits and correlation are kept
        where it has them. Its sigma and gain are used unless the image contradicts them.

    Returns
    -------
    Noise
        In the units of `raw`, for each of `cfa.filters` or each channel. It has a gain, an offset,
        a shading, limits, a correlation, or colours that differ, only if the image shows them.

    Examples
    --------
    >>> from lpdip import mosaic
    >>> ramp = np.linspace(0, 1000, 512)[:, None, None] * np.ones((512, 3))
    >>> noise = estimate_noise(mosaic(ramp, "xtrans", Noise(sigma=10, gain=2), rng=0), "xtrans")
    >>> noise.sigma.round(-1), noise.gain.round()
    (array([10., 10., 10.]), array([2., 2., 2.]))
    """
    if not isinstance(known, Noise | None):
        raise TypeError(f"known must be a Noise, not {known!r}")
    if cfa is not None and channel_axis is not None:
        raise ValueError("channel_axis is for plain images: a mosaic has one channel")
    cfa = None if cfa is None else as_cfa(cfa)
    images = _channels(raw, "raw", channel_axis) if cfa is None else [as_mosaic(raw)]
    colours = len(images) if cfa is None else cfa
    count = len(images) if cfa is None else len(cfa.filters)
    known = NOTHING if known is None else as_noise(known, colours)
    if sigma is not None or gain is not None:
        held = as_noise(Noise(*(0 if v is None else v for v in (sigma, gain))), colours)
        sigma, gain = None if sigma is None else held.sigma, None if gain is None else held.gain

    planes = _measured(images, cfa, may_be_shared=cfa is None)
    is_borne_out = _bears_out(planes, known)
    if not is_borne_out and _is_noiseless(planes, cfa is not None, known):
        planes = []
    limits = _limits(planes, known.limits)
    levels, shading = np.empty((3, count)), known.shading
    levels[0], levels[1], levels[2] = known.sigma, known.gain, known.offset
    if not is_borne_out:
        levels, shading = _fitted(planes, count, sigma, gain, known, limits[0])
    sigma, gain = levels[0] if sigma is None else sigma, levels[1] if gain is None else gain
    if cfa is None and channel_axis is None:
        sigma, gain = sigma[0], gain[0]
    correlation = known.correlation
    if correlation == (1, 1) and cfa is None:
        correlation = _correlation(planes, len(images))
    offset = levels[2] if (levels[2] != levels[2, 0]).any() else levels[2, 0]
    return Noise(
        sigma, gain, offset=offset, shading=shading, limits=limits, correlation=correlation
    )


def estimate_sigma(image: ArrayLike, channel_axis: int | None = None) -> float:
    """The standard deviation of white noise in a plain image with any number of axes.

    Channels give their root mean square.

    Examples
    --------
    >>> signal = np.sin(np.arange(5000) / 50) + np.random.default_rng(0).normal(0, 0.1, 5000)
    >>> round(estimate_sigma(signal), 2)
    0.1
    """
    images = _channels(image, "image", channel_axis)
    checks.require_finite(checks.real_array(image, "image"), "image")
    planes, even = _measured(images, None, may_be_shared=False), Noise(shading=[[1]])
    sigmas = _fitted(planes, len(images), None, np.zeros(len(images)), even, -np.inf)[0][0]
    return float(np.hypot.reduce(sigmas) / np.sqrt(len(sigmas)))


def _channels(values: Any, name: str, channel_axis: int | None) -> list[Array]:
    image = checks.real_array(values, name)
    if image.ndim < 1 + (channel_axis is not None):
        raise ValueError(f"{name} needs an axis besides its channels, but has shape {image.shape}")
    if channel_axis is not None and channel_axis not in range(-image.ndim, image.ndim):
        raise ValueError(f"channel_axis {channel_axis!r} is not an axis of {image.shape}")
    with checks.array_module(image) as xp:
        return [image] if channel_axis is None else list(xp.moveaxis(image, channel_axis, 0))


def _measured(images: list[Array], cfa: CFA | None, may_be_shared: bool) -> list[Plane]:
    """The planes that are not blank. Three channels are a colour image, and are seen together."""
    planes = []
    with checks.array_module(images[0]) as xp:  # which selects its GPU
        together = 3 if len(images) == 3 and _lack_the_same(images, xp) else 1
        for first in range(0, len(images), together):
            blocks = sample_blocks(images[first : first + together], cfa, may_be_shared)
            for index, cells in enumerate(find_cells(blocks), first):
                colours = slice(index, index + 1) if cfa is None else slice(None)
                if cells is not None:
                    plane = Plane(colours, images[index], blocks.centres, cells, judge(cells))
                    planes.append(plane)
    return planes


def _lack_the_same(images: list[Array], xp: Any) -> bool:
    """Whether most pixels have all channels or none, so that the channels can be seen together."""
    steps = tuple(slice(None, None, 1 + length // 64) for length in images[0].shape)
    counts = xp.stack([xp.isfinite(image[steps]) for image in images]).sum(axis=0)
    return bool((counts == len(images)).sum() >= 0.9 * (counts > 0).sum())


def _bears_out(planes: list[Plane], known: Noise) -> bool:
    """Whether a file's profile fits the image.

    It fails if the image is clearly noisier, or if it lacks that much noise even at the coarse
    scale. Less noise at the fine scale proves nothing, since lossy compression removes it there.
    """
    if not planes or known.is_zero:
        return False
    excess, room = [], []
    for plane in planes:
        cells, shading = plane.cells, plane.shading(known)
        own = Noise(*map(plane.own, (known.sigma, known.gain)), offset=plane.own(known.offset))
        own, directions = own.scaled(1 / cells.unit), cells.mixing.sum(axis=(1, 2))
        variance = own.variance(cells.levels, 1 if shading is None else shading)
        claimed = cells.expected(variance).sum(axis=1) / directions + 1e-30
        excess.extend(np.log(plane.verdict.variance / claimed) / plane.verdict.error)
        room.extend(cells.coarse / claimed)
    return bool(np.median(excess) < CLEARLY and np.quantile(room, 0.25) > LEAST_ROOM)


def _is_noiseless(planes: list[Plane], is_mosaic: bool, known: Noise) -> bool:
    is_of_sensor = known.limits[1] < np.inf  # a camera file states its ceiling
    if not planes or (is_of_sensor and not is_mosaic):  # demosaiced, it may look like a clean one
        return False
    is_picture = is_mosaic and not is_of_sensor and planes[0].cells.has_eight_bits
    odds = sum(plane.verdict.noiseless for plane in planes) / len(planes)
    return bool(odds > (SURE_OF_PICTURE if is_picture else SURE))


def _fitted(
    planes: list[Plane], count: int, sigma: Any, gain: Any, known: Noise, floor: float
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each colour's sigma, gain and offset, and the shading. A given `sigma` or `gain` is held."""
    levels, maps = np.zeros((3, count)), []
    levels[2], is_offset_known = known.offset, bool(np.any(known.offset))
    if not is_offset_known and known.limits[0] == -np.inf and floor > 0:
        levels[2] = floor  # readings that pile up above zero were clipped at their black
    for plane in planes:
        unit = plane.cells.unit
        read, shot = (None if v is None else plane.own(v) / unit for v in (sigma, gain))
        offset = plane.own(levels[2]) / unit
        given = Given(read, shot, offset, is_offset_known, plane.shading(known))
        found = fit_noise(plane.unclipped(floor), plane.verdict, given, plane.image)
        levels[:, plane.colours] = unit * np.array(found[:3])
        if found.shading is not None:
            maps.append((plane.colours, found.shading))
    if not maps:
        return levels, known.shading
    if levels[0, maps[0][0]].size == count:
        return levels, maps[0][1]
    shading = np.ones((*np.max([own.shape for _, own in maps], axis=0), count))
    for colours, own in maps:
        shading[..., colours] = stretch(own[..., None], shading.shape)
    return levels, shading


def _limits(planes: list[Plane], known: tuple[float, float]) -> tuple[float, float]:
    """The known floor and ceiling, or else the extreme readings, if they were clipped."""
    floor, ceiling = known
    if planes and floor == -np.inf:
        low = min(planes, key=lambda plane: (plane.cells.extremes[0], -plane.verdict.clipped[0]))
        if low.verdict.clipped[0] > 0 and not low.cells.is_counted:
            floor = low.cells.extremes[0]
    if planes and ceiling == np.inf:
        high = max(planes, key=lambda plane: (plane.cells.extremes[1], plane.verdict.clipped[1]))
        if high.verdict.clipped[1] > 0:
            ceiling = high.cells.extremes[1]
    return (floor, ceiling) if floor < ceiling else known


def _correlation(planes: list[Plane], channels: int) -> np.ndarray:
    factors = np.median([plane.verdict.correlation for plane in planes] or [np.ones(2)], axis=0)
    return factors if channels == 3 else factors[[0, 0]]
