"""A small network that tells noise from texture, from the statistics of a frame's cells.

Each cell's state is mixed with the means of those near it in place, of those near it in
brightness, and of all. `lpdip.training.texture` trains it on simulated frames.
"""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lpdip.sensor.estimation.cells import Cells

WEIGHTS = Path(__file__).with_name("texture.npz")
LAYERS = 3
NEARLY_WHITE = 0.15  # a log correlation below this is not told from none
FAINT = 25  # deviations in the scene's range; with fewer, flat blocks may just hold fewer photons
FAR = 1.5  # in logs, from a cell's flattest blocks: such a cell is all texture, or a quiet patch
FARTHEST = 3.0  # the log of the most noise that JPEG or clipping hides, over what it leaves
NEAR = 0.2  # in the units of `Cells.places`

Weights = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Verdict:
    """What the network makes of one plane. An error is a mean absolute error."""

    variance: np.ndarray  # (cells,): of the noise, as `Cells.energy` would show it if it were white
    error: np.ndarray  # of its logarithm
    colour_error: np.ndarray  # of the colours' shares in the quiet band
    noiseless: float  # log odds
    clipped: np.ndarray  # log odds that the lowest reading is a floor, and the highest a ceiling
    correlation: np.ndarray  # as in `Noise`


def judge(cells: Cells) -> Verdict:
    outputs = forward(_shipped(), cells.features, neighbours(cells.places))[0]
    share = outputs[:, 0] - cells.roughness
    error, colour_error = np.exp(outputs[:, 1:3].T)
    # A cell far quieter than its noise, such as a saturated one, says nothing of its own.
    error += np.square(np.maximum(share - FARTHEST, 0))
    frame = outputs[:, 3:].mean(axis=0)
    variance = np.exp(share) * cells.energy
    if abs(frame[3:]).max() < NEARLY_WHITE:
        frame[3:] = 0
        if np.ptp(cells.levels) > FAINT * np.sqrt(np.median(variance)):
            usable = (cells.clipped < 0.01) & (abs(outputs[:, 0]) < FAR)
            variance /= np.exp(_excess(outputs[usable, 0]))
    return Verdict(variance, error, colour_error, frame[0], frame[1:3], np.exp(frame[3:]))


def _excess(logs: np.ndarray) -> float:
    """From some cells' log noise over their flattest blocks' energy, its median beyond chance.

    Texture only adds energy, so white noise that was not clipped cannot exceed that energy.
    """
    if len(logs) < 8:
        return 0
    middle = np.median(logs)
    return float(max(middle - np.median(abs(logs - middle)) / np.sqrt(len(logs)), 0))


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
    """The outputs (..., cells, 8), and the input of each dense layer, which training needs."""
    inputs = {}

    def dense(name: str, values: np.ndarray) -> np.ndarray:
        inputs[name] = values
        rows = values.reshape(-1, values.shape[-1]) @ weights[name][:-1] + weights[name][-1]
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
