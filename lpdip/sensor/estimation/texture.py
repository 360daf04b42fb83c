"""A small network that tells noise from texture, from the statistics of a frame's cells.

Each cell's state is mixed with the means of those near it in place, of those near it in
brightness, and of all. `lpdip.training.texture` trains it on simulated frames.
"""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lpdip.sensor.estimation.blocks import quantiles
from lpdip.sensor.estimation.cells import Cells
from lpdip.sensor.estimation.products import product

WEIGHTS = Path(__file__).with_name("texture.npz")
LAYERS = 3
# The outputs: two values and three errors of a cell, then a frame's log odds and two correlations.
OF_CELLS, ODDS = 5, 6
OUTPUTS = OF_CELLS + ODDS + 2
NEARLY_WHITE = 0.15  # a log correlation below this is not told from none
FAINT = 25  # deviations in the scene's range; with fewer, flat blocks may just hold fewer photons
FAR = 1.5  # in logs, from a cell's flattest blocks: such a cell is all texture, or a quiet patch
FEWEST_CELLS = 8  # that can show the network to be too high
SHARED = 3.0  # how much more an error counts, for being shared among the cells
FLAT_COARSE = 0.75  # of the variance: what noise leaves in the coarse band of the flatter half
LEAK, LEAK_ERROR = 0.1, 0.5  # of that band's excess, in the quiet one
SMALL_PHOTON = 0.1  # of the noise: a smaller one hardly skews it
FARTHEST = 3.0  # the log of the most noise that clipping hides, over what it leaves
NEAR = 0.2  # in the units of `Cells.places`

Weights = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Verdict:
    """What the network makes of one plane. An error is a mean absolute error."""

    variance: np.ndarray  # (cells,): of the noise, as `Cells.energy` would show it if it were white
    error: np.ndarray  # of its logarithm
    photon: np.ndarray  # `log_photon`, mostly from the third and fourth moments
    photon_error: np.ndarray
    colour_error: np.ndarray  # of the colours' shares in the quiet band
    noiseless: float  # log odds
    clipped: np.ndarray  # log odds that the lowest reading is a floor, and the highest a ceiling
    parts: np.ndarray  # log odds of a gain, of a shading, and that colours differ
    correlation: np.ndarray  # as in `Noise`
    is_white: bool


def log_photon(gain: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The size of a photon beside the noise, on a scale that has room for none."""
    return np.log1p(gain / np.sqrt(variance) / SMALL_PHOTON)


def judge(cells: Cells) -> Verdict:
    outputs = forward(_shipped(), cells.features, neighbours(cells.places))[0]
    share = outputs[:, 0] - cells.roughness
    error, photon_error, colour_error = np.exp(outputs[:, 2:OF_CELLS].T)
    frame = outputs[:, OF_CELLS:].sum(axis=0) / len(outputs)
    is_white = bool(abs(frame[ODDS:]).max() < NEARLY_WHITE)
    # A cell far quieter than its noise, such as a saturated one, says nothing of its own.
    most = FARTHEST if is_white else max(FARTHEST, quantiles(share, 0.5)[0] + 1)
    error += np.square(np.maximum(share - most, 0))
    if is_white:
        frame[ODDS:] = 0
        share, error = _below_the_flattest(cells, share, error)
        share = _with_own_energy(cells, share, error)
    of_cells = np.exp(share) * cells.energy, error, outputs[:, 1], photon_error, colour_error
    of_frame = frame[0], frame[1:3], frame[3:ODDS], np.exp(frame[ODDS:]), is_white
    return Verdict(*of_cells, *of_frame)


def _below_the_flattest(
    cells: Cells, share: np.ndarray, error: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Noise's log `share` of the energy and its `error`, lowered if most cells show them too high.

    Texture only adds energy, so white noise that was not clipped cannot exceed that of a cell's
    flattest blocks.
    """
    logs = share + cells.roughness
    usable = (cells.clipped < 0.01) & (abs(logs) < FAR)
    if np.count_nonzero(usable) < FEWEST_CELLS or not (middle := quantiles(logs[usable], 0.5)) > 0:
        return share, error
    spread = quantiles(abs(logs[usable] - middle), 0.5)
    excess = middle - spread / np.sqrt(np.count_nonzero(usable))
    is_faint = np.ptp(cells.levels) ** 2 < FAINT**2 * quantiles(np.exp(share) * cells.energy, 0.5)
    if is_faint or excess <= 0:
        return share, error
    return share - excess, np.where(usable, np.minimum(error, spread + 0.01), error)


def _with_own_energy(cells: Cells, share: np.ndarray, error: np.ndarray) -> np.ndarray:
    """The log `share`, drawn towards the whole of the energy where that is the surer measure.

    The network errs alike in all cells, by several per cent. Where there is no texture and no
    clipping, the quiet band has only the error of its sample, which averages out.
    """
    freedom = cells.mean.counts * cells.mixing.sum(axis=(1, 2))
    texture = np.maximum(cells.coarse / (np.exp(share) * cells.energy) - FLAT_COARSE, 0)
    change = 1 / freedom - np.log1p(LEAK * texture) - share
    unexplained = np.maximum(abs(change) - 3 * error - 3 / np.sqrt(freedom), 0)
    bias = LEAK_ERROR * texture + 10 * (not cells.is_counted) * cells.clipped + 3 * unexplained
    return share + change / (1 + (4 / np.pi / freedom + bias**2) / (SHARED * error) ** 2)


def neighbours(places: np.ndarray) -> np.ndarray:
    """(3, ..., cells, cells): the matrices that take the three means."""
    y, x, brightness = (
        np.square(p[..., None] - p[..., None, :]) for p in np.moveaxis(places, -1, 0)
    )
    nearness = np.exp(np.stack([y + x, brightness, 0 * y]).clip(0, 50 * NEAR**2) / (-2 * NEAR**2))
    return nearness / nearness.sum(axis=-1, keepdims=True)


def forward(
    weights: Weights, features: np.ndarray, means: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The outputs of each cell, and the input of each dense layer, which training needs."""
    inputs = {}

    def dense(name: str, values: np.ndarray) -> np.ndarray:
        inputs[name] = values
        rows = product(values.reshape(-1, values.shape[-1]), weights[name][:-1]) + weights[name][-1]
        return rows.reshape(*values.shape[:-1], -1)

    state = dense("out0", np.maximum(dense("in0", features), 0))
    for layer in range(1, LAYERS + 1):
        context = np.concatenate([state, *(means @ state)], axis=-1)
        state = state + dense(f"out{layer}", np.maximum(dense(f"in{layer}", context), 0))
    return dense("head", state), inputs


@functools.cache
def _shipped() -> Weights:
    with np.load(WEIGHTS) as archive:
        return {name: archive[name].astype(float) for name in archive.files}
