"""Estimating the noise of one image."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.sensor.cfa import CFA, as_cfa
from lpdip.sensor.estimation import shading_terms, spectrum
from lpdip.sensor.estimation.blocks import quantiles
from lpdip.sensor.estimation.cells import Cells, find_cells
from lpdip.sensor.estimation.fit import Given, fit_noise, on_one_grid
from lpdip.sensor.estimation.windows import WINDOW, sample_windows
from lpdip.sensor.noise import Noise, as_noise
from lpdip.sensor.sampling import as_mosaic
from lpdip.sensor.shading import shading_at
from lpdip_kernels import Array

SURE_OF_NOISE = 2.0  # The log odds that noise needs, since erasing content is the worse mistake.
SIGNIFICANT = 2.0  # Errors by which most cells must exceed a file's profile to overrule it.
LEAST_COARSE = 0.25  # The fraction of a profile's variance that the coarse band must hold.
FEWEST_SHADED = 16  # Fewer cells cannot show a shading.


@dataclasses.dataclass(frozen=True, eq=False)
class Plane:
    """A mosaic or one channel, with its cells."""

    index: int  # among the image's channels
    colours: slice  # its place among the image's filters or channels
    image: Array
    cells: Cells

    def part(self, values: Any) -> np.ndarray:
        """This plane's part of (..., colours). An array of many filters counts as one colour."""
        values = np.atleast_1d(values)
        values = values[..., self.colours] if values.shape[-1] > 1 else values
        return values if self.cells.levels.shape[1] > 1 else values.mean(axis=-1, keepdims=True)

    def shading(self, noise: Noise) -> np.ndarray | None:
        """(cells, colours or 1): the root mean square of a noise's shading."""
        if noise.shading is None:
            return None
        squares = self.part(shading_at(noise.shading, self.cells.centres.T)).T ** 2
        rms = np.sqrt(self.cells.mean(squares).T)
        return rms.clip(1e-6 * rms.max() or 1)

    @functools.cached_property
    def brightness(self) -> np.ndarray:
        return shading_terms.brightness_map(self.image)


def estimate_noise(
    raw: ArrayLike,
    cfa: CFA | str | ArrayLike | None = None,
    *,
    channel_axis: int | None = None,
    sigma: ArrayLike | None = None,
    gain: ArrayLike | None = None,
    known: Noise | None = None,
    assume_noise: bool = False,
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
        What a file or a calibration says. Its offset, shading, limits and spectrum are kept
        where it has them. Its sigma and gain are used unless the image contradicts them.
    assume_noise : bool
        Measure noise even if the image may have none. That suits a blurred image, whose finest
        detail cannot be content, and whose faintest noise deblurring would amplify.

    Returns
    -------
    Noise
        In the units of `raw`, for each of `cfa.filters` or each channel. It has a gain, an offset,
        a shading, limits, a spectrum, or colours that differ, only if the image shows them.
        It is zero if no noise can be told from the image's content.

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
    known = Noise() if known is None else as_noise(known, colours)
    if sigma is not None or gain is not None:
        fixed = as_noise(Noise(*(0 if v is None else v for v in (sigma, gain))), colours)
        sigma, gain = None if sigma is None else fixed.sigma, None if gain is None else fixed.gain

    planes = find_planes(images, cfa)
    is_profile_used = _confirms(planes, known)
    # A demosaiced camera file, which states its ceiling, has noise however clean it looks.
    is_noisy = assume_noise or is_profile_used or (cfa is None and known.limits[1] < np.inf)
    if not is_noisy and mean_odds(planes, "absent") > -SURE_OF_NOISE:
        planes = []
    noise = dataclasses.replace(known, limits=_limits(planes, known.limits))
    if not is_profile_used:
        noise = fitted(planes, noise, count, sigma, gain, known.limits[0] > -np.inf)
    if cfa is None and known.correlation == (1, 1) and mean_odds(planes, "coloured") > 0:
        planes = planes if count == 3 else planes[:2]  # Other channels are taken to be alike.
        windows = sample_windows([plane.image for plane in planes], spectrum.MOST_WINDOWS)
        if windows and not noise.is_zero:
            coloured = spectrum.with_spectrum(noise, windows, [plane.index for plane in planes])
            is_level_given = is_profile_used or sigma is not None or gain is not None
            noise = dataclasses.replace(noise, autocorrelation=coloured.autocorrelation)
            noise = noise if is_level_given else coloured
    noise = as_noise(noise, colours)
    sigma, gain = noise.sigma if sigma is None else sigma, noise.gain if gain is None else gain
    if cfa is None and channel_axis is None:
        sigma, gain = sigma[0], gain[0]
    return dataclasses.replace(noise, sigma=sigma, gain=gain)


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
    even, count = Noise(shading=[[1]]), len(images)
    sigmas = fitted(find_planes(images, None), even, count, None, np.zeros(count)).sigma
    return float(np.hypot.reduce(sigmas) / np.sqrt(len(sigmas)))


def _channels(values: Any, name: str, channel_axis: int | None) -> list[Array]:
    image = checks.real_array(values, name)
    if image.ndim < 1 + (channel_axis is not None):
        raise ValueError(f"{name} needs an axis besides its channels, but has shape {image.shape}")
    if channel_axis is not None and channel_axis not in range(-image.ndim, image.ndim):
        raise ValueError(f"channel_axis {channel_axis!r} is not an axis of {image.shape}")
    with checks.array_module(image) as xp:
        return [image] if channel_axis is None else list(xp.moveaxis(image, channel_axis, 0))


def find_planes(images: list[Array], cfa: CFA | None) -> list[Plane]:
    """The planes that are not blank. Three channels are a colour image, and are seen together."""
    planes = []
    with checks.array_module(images[0]) as xp:  # which selects its GPU
        together = 3 if len(images) == 3 and _is_colour(images, xp) else 1
        for first in range(0, len(images), together):
            for index, cells in enumerate(find_cells(images[first : first + together], cfa), first):
                colours = slice(index, index + 1) if cfa is None else slice(None)
                if cells is not None:
                    planes.append(Plane(index, colours, images[index], cells))
    return planes


def mean_odds(planes: list[Plane], fact: str) -> float:
    return sum(getattr(plane.cells.judged.odds, fact) for plane in planes) / max(len(planes), 1)


def _is_colour(images: list[Array], xp: Any) -> bool:
    """Whether no channel is blank, and most pixels have all channels or none."""
    steps = tuple(slice(None, None, 1 + length // 64) for length in images[0].shape)
    sample = xp.stack([image[steps].ravel() for image in images])
    counts = xp.isfinite(sample).sum(axis=0)
    is_blank = (sample == sample[:, :1]).all(axis=1).any()
    return bool(not is_blank and (counts == len(images)).sum() >= 0.9 * (counts > 0).sum())


def _confirms(planes: list[Plane], known: Noise) -> bool:
    """Whether a file's profile fits the image.

    It fails if the image is clearly noisier, or if it lacks that much noise even at the coarse
    scale. Less noise at the fine scale proves nothing, since lossy compression removes it there.
    """
    if not planes or known.is_zero:
        return False
    excess, coarse = [], []
    for plane in planes:
        cells, shading = plane.cells, plane.shading(known)
        profile = Noise(
            *map(plane.part, (known.sigma, known.gain)), offset=plane.part(known.offset)
        )
        variance = profile.scaled(1 / cells.unit).variance(
            cells.levels, 1 if shading is None else shading
        )
        claimed = cells.expected(variance).sum(axis=1) / cells.mixing.sum(axis=(1, 2)) + 1e-30
        excess.extend(np.log(cells.judged.variance / claimed) / cells.judged.error)
        coarse.extend(cells.coarse / claimed)
    return bool(np.median(excess) < SIGNIFICANT and np.quantile(coarse, 0.25) > LEAST_COARSE)


def fitted(
    planes: list[Plane],
    known: Noise,
    count: int,
    sigma: Any = None,
    gain: Any = None,
    is_floor_known: bool = False,
) -> Noise:
    """`known`, with the level of each of `count` colours. A given `sigma` or `gain` is kept."""
    levels, maps, floor = np.zeros((3, count)), [np.ones((1, 1))] * count, known.limits[0]
    levels[2], is_offset_known = known.offset, bool(np.any(known.offset))
    if not is_offset_known and not is_floor_known and floor > 0:
        levels[2] = floor  # Readings that pile up above zero were clipped at their black.
    for plane in planes:
        unit, shading = plane.cells.unit, plane.shading(known)
        read, shot = (None if each is None else plane.part(each) / unit for each in (sigma, gain))
        offset = plane.part(levels[2]) / unit
        given = Given(read, shot, offset, is_offset_known, shading, floor / unit)
        found = fit_noise(plane.cells, given, _terms(plane, planes) if shading is None else {})
        levels[:, plane.colours] = unit * np.array(np.broadcast_arrays(*found[:3]))
        if found.shading is not None:
            maps[plane.index] = found.shading
    shading = known.shading
    if any(each.size > 1 for each in maps):
        shading = on_one_grid(maps[:1] if planes[0].colours.stop is None else maps)
    errors = [quantiles(plane.cells.judged.error, 0.25)[0] / 2 for plane in planes]
    return dataclasses.replace(
        known,
        sigma=levels[0],
        gain=levels[1],
        offset=levels[2] if np.ptp(levels[2]) else levels[2, 0],
        shading=shading,
        uncertainty=float(np.median(errors or 0)),
    )


def _terms(plane: Plane, planes: list[Plane]) -> dict[str, Callable[[], list[shading_terms.Term]]]:
    """The terms that a plane's shading may have, by the names of their odds."""
    cells, image = plane.cells, plane.image
    if len(cells.levels) < FEWEST_SHADED:
        return {}
    terms = {"place": lambda: [shading_terms.by_place(cells)]}

    def by_tone() -> list[shading_terms.Term]:
        """A colour matrix brings each channel the noise of the others, so their light counts."""
        maps = [plane.brightness]
        if len(planes) == 3:
            maps.append(sum(each.brightness for each in planes) - plane.brightness)
        return [shading_terms.by_tone(cells, each) for each in maps]

    if image.ndim == 2 and min(image.shape) >= WINDOW:
        terms["tone"] = by_tone
        if plane.colours.stop is not None:  # A mosaic's fine detail is mostly its array's.
            terms["edges"] = lambda: [shading_terms.by_energy(cells, image)]
    return terms


def _limits(planes: list[Plane], known: tuple[float, float]) -> tuple[float, float]:
    """The known floor and ceiling, or else the extreme readings, if they were clipped."""
    floor, ceiling = known
    found = [plane.cells for plane in planes]
    if found and floor == -np.inf:
        low = min(found, key=lambda cells: (cells.extremes[0], -cells.judged.odds.floor))
        if low.judged.odds.floor > 0 and not low.is_counted:
            floor = low.extremes[0]
    if found and ceiling == np.inf:
        high = max(found, key=lambda cells: (cells.extremes[1], cells.judged.odds.ceiling))
        if high.judged.odds.ceiling > 0:
            ceiling = high.extremes[1]
    return (floor, ceiling) if floor < ceiling else known
