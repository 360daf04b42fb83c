"""Random noise with a frame's own spectrum, to see how a result depends on its readings.

It is added to the readings for Monte Carlo estimates: of standard errors, and of Stein's risk.
"""

import numpy as np

from lpdip.sensor import Noise

PERIOD = 96  # Coloured noise repeats after so many pixels, far beyond what a result looks at.


def unit_noise(noise: Noise, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Gaussian noise for readings of `shape`, in units of their standard deviations.

    It has the spectrum of `noise`. If only its `correlation` is known, it is the white noise that
    matters as much.
    """
    if noise.autocorrelation is None or len(shape) < 3:
        return rng.standard_normal(shape, np.float32) * np.float32(noise.correlation[0])
    *planes, height, width, channels = shape
    # White noise is filtered by the square root of the channels' covariance at each frequency.
    powers, vectors = np.linalg.eigh(noise.spectrum((PERIOD, PERIOD)))
    root = vectors * np.sqrt(powers.clip(0))[..., None, :] @ vectors.conj().mT
    waves = np.fft.rfft2(rng.standard_normal((*planes, PERIOD, PERIOD, channels)), axes=(-3, -2))
    waves = root[..., 0] * waves if root.shape[-1] == 1 else (root @ waves[..., None])[..., 0]
    field = np.fft.irfft2(waves, axes=(-3, -2)).astype(np.float32)
    return field.take(range(height), -3, mode="wrap").take(range(width), -2, mode="wrap")
