"""The autocorrelation of stationary noise, as a small array of lags, and its power spectrum.

Lags are (rows, columns, channels, channels), with zero lag in the middle. Entry `[y, x, i, j]` is
the correlation of channel `i` at a pixel with channel `j` at the pixel `(y, x)` before it. A single
channel stands for any number of channels that are independent and alike.
"""

from typing import Any

import numpy as np

from lpdip import checks
from lpdip.sensor.opponent import opponent_basis

# Pixels along the side of the squares over which a denoiser typically averages luminance, and
# chrominance. They were chosen on simulated developments of the training photographs.
AVERAGED_SIDES = (4, 7)
LEAST_FACTOR = 0.2  # The network has not been trained on a smaller `Noise.correlation`.


def as_autocorrelation(values: Any) -> np.ndarray:
    """Checked, read-only lags, scaled so that each channel's zero lag is 1."""
    lags = np.array(checks.on_host(checks.real_array(values, "autocorrelation")), float)
    checks.require_finite(lags, "autocorrelation")
    shape = lags.shape
    if lags.ndim in (1, 2):
        lags = np.atleast_2d(lags)[..., None, None]
    if lags.ndim != 4 or lags.shape[2] != lags.shape[3] or not np.prod(lags.shape[:2]) % 2:
        raise ValueError(
            "autocorrelation must be (rows, columns) or (rows, columns, channels, channels), with "
            f"odd sides and zero lag in the middle, not of shape {shape}"
        )
    variances = lags[len(lags) // 2, lags.shape[1] // 2].diagonal()
    if not (variances > 0).all():
        raise ValueError("autocorrelation must be positive at zero lag, which is in the middle")
    lags = lags / np.sqrt(np.outer(variances, variances))
    if abs(lags).max() > 1 + 1e-6:
        raise ValueError("autocorrelation must be greatest at zero lag, which is in the middle")
    lags = (lags + lags[::-1, ::-1].mT) / 2  # Measured lags are only nearly symmetric.
    lags.flags.writeable = False
    return lags


def power_spectrum(lags: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The channels' Hermitian covariance at each frequency of `rfft2` on a grid of `shape`."""
    wrapped = np.zeros((*shape, *lags.shape[2:]))
    rows, columns = (np.arange(side) - side // 2 for side in lags.shape[:2])
    np.add.at(wrapped, np.ix_(rows % shape[0], columns % shape[1]), lags)
    # Lags that were cut short can imply negative power.
    powers, vectors = np.linalg.eigh(np.fft.rfft2(wrapped, axes=(0, 1)))
    return vectors * powers.clip(0)[..., None, :] @ vectors.conj().mT


def white_equivalent(lags: np.ndarray) -> tuple[float, float]:
    """The white noise whose local means vary as much as this noise's: `Noise.correlation`."""
    basis, factors = opponent_basis(lags.shape[2]), []
    planes = basis[:1], (basis[1:] if len(basis) > 1 else basis)
    for side, rows in zip(AVERAGED_SIDES, planes, strict=True):
        down, across = ((1 - abs(np.arange(n) - n // 2) / side).clip(0) for n in lags.shape[:2])
        variance = np.einsum("y,x,yxij,pi,pj", down, across, lags, rows, rows) / len(rows)
        factors.append(float(np.sqrt(max(variance, LEAST_FACTOR**2))))
    return factors[0], factors[1]
