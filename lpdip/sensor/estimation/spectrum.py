"""The spectrum of coloured noise, in luminance and two chrominances, and their coherence.

Windows are divided by the noise's local standard deviation, so that noise has the same spectrum in
all of them, while texture varies from one to the next. In each of 5×5 bands of vertical and
horizontal frequency, a network reads how the power is distributed over the windows, and says how
much is noise. The spectrum is taken to be the same when mirrored left to right.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from lpdip.sensor.estimation.blocks import product, quantiles
from lpdip.sensor.estimation.network import Elements, predict, shipped
from lpdip.sensor.estimation.windows import (
    BAND_STARTS,
    COLUMN_CYCLES,
    ROW_CYCLES,
    WINDOW,
    Windows,
    band_means,
    power,
)
from lpdip.sensor.noise import Noise
from lpdip.sensor.opponent import opponent_basis
from lpdip.sensor.shading import shading_at

MOST_WINDOWS = 512
LONGEST_LAG = 10  # Pixels. A JPEG's blotches of colour are about this wide.
EMPTY = 1e-4  # Of white noise's power. Less is as good as none.
STRATA = (0.1, 0.3, 1)  # The flattest fractions of the windows, over which spectra are averaged.
BANDS = len(BAND_STARTS)
BAND_MEANS = band_means(
    BANDS * np.digitize(ROW_CYCLES, BAND_STARTS[1:]) + np.digitize(COLUMN_CYCLES, BAND_STARTS[1:])
)
BAND_CENTRES = (np.add(BAND_STARTS, (*BAND_STARTS[1:], WINDOW // 2 + 1)) - 1) / 2
PAIRS = np.triu_indices(3, 1)  # Of the opponent planes.


def with_spectrum(noise: Noise, windows: Windows, channels: Sequence[int]) -> Noise:
    """`noise`, with the autocorrelation and the variance that windows of some channels show."""
    waves = standardised(windows.waves, deviations(noise, windows, channels))
    values = predict(shipped("spectrum"), spectrum_elements(waves)).values
    lags = lags_of(values, len(waves))
    variances = lags[LONGEST_LAG, LONGEST_LAG].diagonal()
    sigma, gain = noise.sigma * np.sqrt(variances), noise.gain * variances
    return dataclasses.replace(noise, sigma=sigma, gain=gain, autocorrelation=lags)


def deviations(noise: Noise, windows: Windows, channels: Sequence[int]) -> np.ndarray:
    """(planes, windows): the noise's standard deviation, in the windows' units."""
    rows = []
    for means, channel in zip(windows.means, channels, strict=True):
        model = noise.of_channel(channel).scaled(1 / windows.unit)
        shading = 1 if model.shading is None else shading_at(model.shading, windows.centres.T)[:, 0]
        variances = model.variance(means.astype(float), shading)
        rows.append(np.sqrt(variances + EMPTY * variances.mean()))
    return np.array(rows)


def standardised(waves: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Three channels become opponent planes. Any other number are pooled, as one plane."""
    waves = waves / deviations[..., None].astype(np.float32)
    if len(waves) == 3:
        return np.einsum("ij,j...->i...", opponent_basis(3).astype(np.float32), waves)
    return waves.reshape(1, -1, waves.shape[2])


def band_covariances(waves: np.ndarray) -> np.ndarray:
    """(6, windows, bands): the three planes' powers, and the cross powers of their pairs."""
    covariances = np.zeros((6, waves.shape[1], BANDS**2))
    covariances[: len(waves)] = product(power(waves), BAND_MEANS)
    if len(waves) == 3:
        covariances[3:] = product((waves[PAIRS[0]] * waves[PAIRS[1]].conj()).real, BAND_MEANS)
    return covariances


def as_values(covariances: np.ndarray) -> np.ndarray:
    """(6, ...): the log powers and the correlation coefficients, which the network predicts."""
    powers = covariances[:3] + EMPTY
    scales = np.sqrt(powers[PAIRS[0]] * powers[PAIRS[1]])
    return np.concatenate([np.log(powers), covariances[3:] / scales])


def spectrum_elements(waves: np.ndarray) -> Elements:
    """What the network is told of each band, from standardised (planes, windows, frequencies)."""
    covariances, count = band_covariances(waves), waves.shape[1]
    values = as_values(covariances)
    places = np.indices((BANDS, BANDS)).reshape(2, -1) / (BANDS - 1)
    places = np.vstack([places, places.max(axis=0)])
    # Texture shows most in the lower frequencies of luminance.
    order = np.argsort(values[0] @ (1 - places[2]))
    flattest = [order[: int(np.ceil(fraction * count))] for fraction in STRATA]
    means = np.dstack([as_values(covariances[:, part].mean(axis=1)) for part in flattest[:2]])
    ranked = quantiles(values.mT, 0.05, 0.2, 0.5, 0.8, 0.95)
    log_means = np.dstack([values[:, part].mean(axis=1) for part in flattest])
    measurements = np.dstack([log_means, means, ranked[..., :3]])
    # Noise has the same ratio of geometric to arithmetic mean in any band. A lattice has less.
    geometric = np.zeros((3, BANDS**2))
    geometric[: len(waves)] = np.log(power(waves[:, flattest[1]]) + EMPTY).mean(axis=1) @ BAND_MEANS
    usual = log_means[..., 1]
    features = [
        usual,
        usual[:3] - usual[:3].mean(axis=1, keepdims=True),
        geometric - usual[:3],
        (np.dstack([log_means[..., ::2], means, ranked]) - usual[..., None]).mT,
        np.eye(BANDS)[(places[:2] * (BANDS - 1)).astype(int)].mT,
        np.outer([np.log(count), len(waves)], np.ones(BANDS**2)),
    ]
    rows = np.concatenate([each.reshape(-1, BANDS**2) for each in features]).clip(-12, 12)
    return Elements(rows.T, places.T, measurements.swapaxes(0, 1))


def lags_of(values: np.ndarray, planes: int) -> np.ndarray:
    """The channels' autocovariance, from the network's (bands, 6) values."""
    down, across = (
        np.array([np.interp(cycles, BAND_CENTRES, row) for row in np.eye(BANDS)])
        for cycles in (ROW_CYCLES[:, 0], COLUMN_CYCLES[0])
    )
    values = (down.T @ values.T.reshape(-1, BANDS, BANDS) @ across).transpose(1, 2, 0)
    coherence = np.zeros((*values.shape[:2], 3, 3))
    coherence[..., *PAIRS] = values[..., 3:].clip(-1, 1)
    amplitudes, basis = np.exp(values[..., :planes] / 2), opponent_basis(planes)
    covariance = (coherence + coherence.mT + np.eye(3))[..., :planes, :planes]
    covariance = basis.T @ (covariance * amplitudes[..., None] * amplitudes[..., None, :]) @ basis
    kept = np.arange(-LONGEST_LAG, LONGEST_LAG + 1)
    return np.fft.irfft2(covariance, axes=(0, 1))[np.ix_(kept, kept)]
