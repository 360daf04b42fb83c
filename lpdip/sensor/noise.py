"""The noise of a sensor: read noise, and shot noise that grows with the signal."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lpdip import checks
from lpdip.sensor.cfa import CFA


@dataclass(frozen=True, eq=False)
class Noise:
    """Noise whose variance is ``gain * signal + sigma**2``, in the units of the readings.

    Parameters
    ----------
    sigma : float or sequence of float
        The standard deviation of the read noise: one value, or one for each filter colour in the
        order of `CFA.filters` (R, G, B for most arrays).
    gain : float or sequence of float
        The reading that one electron gives, likewise. Zero means no shot noise.

    Examples
    --------
    >>> float(Noise(sigma=3, gain=0.5).variance(32))
    25.0
    """

    sigma: Any = 0.0
    gain: Any = 0.0

    def __post_init__(self) -> None:
        for name in ("sigma", "gain"):
            object.__setattr__(self, name, _levels(getattr(self, name), name))
        if len({np.size(self.sigma), np.size(self.gain)} - {1}) > 1:
            raise ValueError("sigma and gain must hold the same number of values, or one")

    def variance(self, signal: Any) -> Any:
        """The variance at `signal`, whose last axis runs over the filter colours if they differ."""
        return self.gain * np.maximum(signal, 0) + np.square(self.sigma)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Noise):
            return NotImplemented
        return np.array_equal(self.sigma, other.sigma) and np.array_equal(self.gain, other.gain)

    def __hash__(self) -> int:
        return hash((*np.ravel(self.sigma), *np.ravel(self.gain)))


def as_noise(sigma: Any, cfa: CFA) -> Noise:
    """A `sigma=` argument as a `Noise` that holds one value for each of `cfa.filters`."""
    noise = sigma if isinstance(sigma, Noise) else Noise(sigma)
    read, count = noise.sigma, len(cfa.filters)
    if np.size(read) == 3 and (count != 3 or noise is not sigma):
        # Independent noise on R, G and B reaches a reading through its filter.
        read = np.linalg.norm(cfa.filters * read, axis=1)
    for name, values in (("sigma", read), ("gain", noise.gain)):
        if np.size(values) not in (1, count):
            raise ValueError(
                f"{name} has {np.size(values)} values, but the array has {count} filter colours"
            )
    return Noise(np.full(count, read), np.full(count, noise.gain))


def _levels(values: Any, name: str) -> float | np.ndarray:
    if isinstance(values, str | bool) or values is None:
        raise TypeError(f"{name} must be a number or a sequence of numbers, not {values!r}")
    levels = checks.real_array(values, name)
    if levels.ndim > 1:
        raise ValueError(f"{name} must be one value or one a colour, not of shape {levels.shape}")
    levels = np.array(levels.tolist(), float)
    if not all(0 <= level < np.inf for level in levels.flat):
        raise ValueError(f"{name} must be finite and not negative, not {values}")
    levels.flags.writeable = False
    return levels if levels.ndim else float(levels)
