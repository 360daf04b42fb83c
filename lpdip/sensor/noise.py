"""The noise of a sensor: read noise, and shot noise that grows with the signal."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from lpdip import checks
from lpdip.sensor.autocorrelation import as_autocorrelation, power_spectrum, white_equivalent
from lpdip.sensor.cfa import CFA
from lpdip.sensor.shading import as_shading, part_of, stretch
from lpdip_kernels import Array

UNLIMITED = (-np.inf, np.inf)
BY_COLOUR = ("sigma", "gain", "offset")


@dataclass(frozen=True, eq=False, repr=False)
class Noise:
    """Noise whose variance is ``gain * (signal - offset) + sigma**2``, in the readings' units.

    Parameters
    ----------
    sigma : float or sequence of float
        The standard deviation of the read noise: one value, or one for each colour. A mosaic's
        colours are its `CFA.filters` (R, G, B for most arrays), and a plain image's its channels.
    gain : float or sequence of float
        The reading that one electron gives, likewise. Zero means no shot noise.
    offset : float or sequence of float
        The reading at which shot noise starts, likewise.
    shading : array_like, optional
        What the readings were multiplied by after they were taken, such as ``1 / flat``. It
        multiplies `sigma` and `gain`. It is (rows, columns) or (rows, columns, colours), of any
        resolution, and is stretched so that its corners lie on the frame's corner pixels.
    limits : (float, float)
        The floor and the ceiling at which readings were clipped.
    correlation : float or (float, float)
        How many times stronger white noise would have to be to matter as much to a denoiser, in
        luminance and in chrominance. It is 1 where neighbours and channels share no noise.
        With an `autocorrelation`, it is derived from that.
    autocorrelation : array_like, optional
        The noise's spectrum, as the correlation between pixels at each lag: (rows, columns), with
        odd sides and zero lag in the middle. If channels share noise it is (rows, columns,
        channels, channels). It is scaled to 1 at zero lag, so it leaves the variance as it is.
    uncertainty : float, optional
        The expected relative error of the standard deviation, which only an estimate has. No
        method uses it.

    Examples
    --------
    >>> float(Noise(sigma=3, gain=0.5).variance(32))
    25.0
    >>> Noise(3, 0.5, offset=200, shading=[[2, 1, 2]])
    Noise(sigma=3, gain=0.5, offset=200, shading=<1×3 map, 1 to 2>)
    >>> Noise(2, autocorrelation=[[0.4, 1, 0.4]]).spectrum((1, 4)).real.ravel().round(1)
    array([1.8, 1. , 0.2])
    """

    sigma: Any = 0.0
    gain: Any = 0.0
    _: KW_ONLY
    offset: Any = 0.0
    shading: Any = None
    limits: tuple[float, float] = UNLIMITED
    correlation: Any = (1.0, 1.0)
    autocorrelation: Any = None
    uncertainty: float | None = None

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {name: _levels(getattr(self, name), name) for name in BY_COLOUR}
        checked["shading"] = None if self.shading is None else as_shading(self.shading)
        checked["limits"] = _pair(self.limits, "limits")
        checked["correlation"] = _pair(_levels(self.correlation, "correlation"), "correlation")
        if self.autocorrelation is not None:
            checked["autocorrelation"] = as_autocorrelation(self.autocorrelation)
            checked["correlation"] = white_equivalent(checked["autocorrelation"])
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if not self.limits[0] < self.limits[1]:
            raise ValueError(f"limits must be a floor and a higher ceiling, not {self.limits}")
        counts = {name: count for name, count in self._counts().items() if count > 1}
        if len(set(counts.values())) > 1:
            raise ValueError(f"{' and '.join(counts)} must hold the same number of values, or one")

    @property
    def is_zero(self) -> bool:
        """Whether there is neither read noise nor shot noise."""
        return not (np.any(self.sigma) or np.any(self.gain))

    def variance(self, signal: Any, shading: Any = 1.0) -> Any:
        """The variance at `signal`, before any clipping, where the shading is `shading`.

        The last axis runs over the colours, if they differ.
        """
        shot = self.gain * np.maximum(np.subtract(signal, self.offset), 0)
        return shading * shot + np.square(shading * self.sigma)

    def spectrum(self, shape: tuple[int, int]) -> np.ndarray:
        """The power at each frequency of `rfft2` on a grid of `shape`, over that of white noise.

        It is a Hermitian matrix over the channels, each divided by its standard deviation:
        (rows, columns // 2 + 1, channels, channels). Independent, like channels count as one.
        Without an `autocorrelation` it is 1.
        """
        lags = np.ones((1, 1, 1, 1)) if self.autocorrelation is None else self.autocorrelation
        return power_spectrum(lags, shape)

    def of_channel(self, channel: int) -> Noise:
        """The noise of one channel of a plain image, or of one filter colour."""
        fields: dict[str, Any] = {
            name: np.take(values, [channel], axis=-1, mode="wrap")
            for name in (*BY_COLOUR, "shading")
            if np.ndim(values := getattr(self, name))
        }
        if (lags := self.autocorrelation) is not None:
            fields["autocorrelation"] = lags.diagonal(0, 2, 3).take(channel, axis=2, mode="wrap")
        return dataclasses.replace(self, **fields)

    def crop(self, shape: tuple[int, ...], rows: slice, columns: slice) -> Noise:
        """The noise of ``frame[rows, columns]``, for a frame whose height and width are `shape`."""
        if self.shading is None:
            return self
        return dataclasses.replace(self, shading=part_of(self.shading, shape, rows, columns))

    def scaled(self, factor: float) -> Noise:
        """The noise of the same readings, multiplied by a positive `factor`."""
        levels = {name: getattr(self, name) * factor for name in BY_COLOUR}
        floor, ceiling = self.limits
        return dataclasses.replace(self, **levels, limits=(floor * factor, ceiling * factor))

    def maps(
        self, readings: Array, cfa: CFA | None = None, *, channel_axis: int | None = None
    ) -> tuple[Array, Array, Array]:
        """The sigma, gain and offset of each reading, with the shading applied.

        Parameters
        ----------
        readings : array
            A whole frame: for a part of one, `crop` the noise first. Only its shape and its device
            are used. The shading spans its last two axes, apart from the channels.
        cfa : CFA, optional
            The filter array of a mosaic.
        channel_axis : int, optional
            The axis of a plain image's channels.

        Returns
        -------
        sigma, gain, offset : array
            Of the shape of `readings` and on its device, and float32 unless it is float64.
            They are views that must not be written to.

        Examples
        --------
        >>> Noise((1, 2, 3), shading=[[1, 2]]).maps(np.empty((2, 3)), CFA("RGGB"))[0]
        array([[1. , 3. , 2. ],
               [2. , 4.5, 4. ]])
        """
        dtype, shape = checks.result_type(readings), list(readings.shape)
        colours = 1 if channel_axis is None else shape.pop(channel_axis)
        self._require_colours(colours if cfa is None else len(cfa.filters))
        frame = (1, *shape)[-2], shape[-1]

        def of_pixels(levels: Any) -> Array:
            """From a value for each colour, one that broadcasts to (rows, columns, channels)."""
            values = xp.asarray(np.atleast_1d(levels), dtype)
            if cfa is None:
                return values
            return cfa.per_pixel(values, frame)[..., None] if np.ptp(levels) else values[:1]

        def per_reading(values: Array) -> Array:
            full = xp.broadcast_to(values, (1, *shape, colours))[0]
            return full[..., 0] if channel_axis is None else xp.moveaxis(full, -1, channel_axis)

        with checks.array_module(readings) as xp:
            sigma, gain, offset = map(of_pixels, (self.sigma, self.gain, self.offset))
            if self.shading is not None:
                shading = stretch(xp.asarray(self.shading, dtype), frame)
                if cfa is not None and shading.shape[2] > 1:
                    which = cfa.per_pixel(xp.arange(shading.shape[2]), frame)
                    shading = xp.take_along_axis(shading, which[..., None], axis=2)
                sigma, gain = shading * sigma, shading * gain
            return per_reading(sigma), per_reading(gain), per_reading(offset)

    def _counts(self) -> dict[str, int]:
        names = *BY_COLOUR, "shading", "autocorrelation"
        return {name: (1, *np.shape(getattr(self, name)))[-1] for name in names}

    def _require_colours(self, colours: int) -> None:
        for name, count in self._counts().items():
            if count not in (1, colours):
                raise ValueError(
                    f"{name} has {count} values, but there are {colours} filter colours or channels"
                )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Noise):
            return NotImplemented
        return all(np.array_equal(value, vars(other)[name]) for name, value in vars(self).items())

    def __hash__(self) -> int:
        return hash((*np.ravel(self.sigma), *np.ravel(self.gain)))

    def __repr__(self) -> str:
        usual: dict[str, Any] = {
            "offset": 0,
            "shading": None,
            "limits": UNLIMITED,
            "correlation": 1,
            "autocorrelation": None,
            "uncertainty": self.uncertainty,
        }
        parts = [
            f"{name}={_brief(value)}"
            for name, value in vars(self).items()
            if name not in usual or np.any(np.not_equal(value, usual[name]))
        ]
        return f"Noise({', '.join(parts)})"


def as_noise(sigma: Any, cfa: CFA | int) -> Noise:
    """A `sigma=` argument as a `Noise` with a sigma and a gain for each colour.

    `cfa` is a mosaic's filter array, or the number of a plain image's channels. A `sigma` with two
    or three axes is a map of standard deviations.
    """
    count = len(cfa.filters) if isinstance(cfa, CFA) else cfa
    if isinstance(sigma, Noise):
        noise = sigma
    elif np.ndim(sigma) < 2:
        noise = Noise(sigma)
    else:
        deviations = as_shading(sigma, "sigma")
        largest = float(deviations.max())
        noise = Noise(largest, shading=deviations / (largest or 1))
    read = noise.sigma
    is_of_scene = isinstance(cfa, CFA) and np.size(read) == cfa.filters.shape[1]
    if isinstance(cfa, CFA) and is_of_scene and (count != np.size(read) or noise is not sigma):
        # Independent noise on R, G and B reaches a reading through its filter.
        noise = dataclasses.replace(noise, sigma=np.linalg.norm(cfa.filters * read, axis=1))
    noise._require_colours(count)
    sigma, gain = np.full(count, noise.sigma), np.full(count, noise.gain)
    return dataclasses.replace(noise, sigma=sigma, gain=gain)


def _levels(values: Any, name: str) -> float | np.ndarray:
    if isinstance(values, str | bool) or values is None:
        raise TypeError(f"{name} must be a number or a sequence of numbers, not {values!r}")
    array = checks.real_array(values, name)
    if array.ndim > 1:
        raise ValueError(f"{name} must be one value or one a colour, not of shape {array.shape}")
    numbers = array.ravel().tolist()
    if name == "offset" and not all(map(math.isfinite, numbers)):
        raise ValueError(f"offset must be finite, not {values}")
    if name != "offset" and not all(0 <= number < math.inf for number in numbers):
        raise ValueError(f"{name} must be finite and not negative, not {values}")
    if not array.ndim:
        return float(numbers[0])
    levels = np.array(numbers, float)
    levels.flags.writeable = False
    return levels


def _pair(values: Any, name: str) -> tuple[float, float]:
    if (shape := np.shape(values)) not in ((), (2,)):
        raise ValueError(f"{name} must be two numbers, not {values!r}")
    first, second = values if shape else (values, values)
    return checks.real_number(first, name), checks.real_number(second, name)


def _brief(values: Any) -> str:
    if np.ndim(values) == 4:
        return f"<{values.shape[0]}×{values.shape[1]} lags>"
    if np.ndim(values) > 1:
        return (
            f"<{values.shape[0]}×{values.shape[1]} map, {values.min():.3g} to {values.max():.3g}>"
        )
    text = ", ".join(f"{value:.4g}" for value in np.ravel(values))
    return f"({text})" if np.ndim(values) else text
