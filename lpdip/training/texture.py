"""Training the network that tells noise from texture. It is small enough for plain NumPy."""

from collections.abc import Callable, Sequence

import numpy as np

from lpdip.sensor.estimation.texture import (
    LAYERS,
    ODDS,
    OF_CELLS,
    OUTPUTS,
    Weights,
    forward,
    neighbours,
)
from lpdip.training.texture_examples import Example
from lpdip_kernels import open_kernels

WIDTH, HIDDEN = 32, 64
BATCH, CELLS = 24, 32  # frames a step, and the cells drawn from each
RATE, MOMENTUM, DECAY = 0.02, 0.9, 0.06
LEAST_ERROR = 0.01  # no cell can earn more by being more exact than this
# The weights of a cell's labels, and of their plain errors: a likelihood alone would give up on
# hard frames. Then those of the frame's labels, beside the cells' mean.
CELL_WEIGHTS, PLAIN = np.array([(1, 0.4, 1), (4, 2, 0)], np.float32)
FRAME_WEIGHTS = np.array([3, 1.5, 0.7, 0.5, 0.7, 0.3, 4, 2], np.float32)


def train(
    examples: Sequence[Example],
    steps: int,
    rng: np.random.Generator,
    report: Callable[[int, float], None] = lambda step, loss: None,
    start: Weights | None = None,
) -> Weights:
    """Muon, with a rate that rises briefly and then falls to zero.

    From a `start`, it goes on at a lower rate, and draws the rare kinds of frame more often.
    """
    cells = np.concatenate([example.features for example in examples[:2000]])
    mean, spread = cells.mean(axis=0), cells.std(axis=0) + 0.05
    weights, peak, chances = initial_weights(len(mean), rng), RATE, None
    if start is not None:
        weights, peak = {name: start[name].astype(np.float32) for name in weights}, RATE / 4
        weights["in0"][-1] += mean @ weights["in0"][:-1]
        weights["in0"][:-1] *= spread[:, None]
        chances = np.array([_emphasis(example) for example in examples])
        chances /= chances.sum()
    batches = rng.choice(len(examples), (steps, BATCH), p=chances)
    ends = np.cumsum([array.size for array in weights.values()])
    momentum, ahead, update = np.zeros((3, ends[-1]), np.float32)
    shapes = [(len(array), array.shape[1]) for array in weights.values()]
    orthogonalise = open_kernels("cpu").orthogonalise(update, ahead, shapes)
    for step in range(1, steps + 1):
        drawn = [examples[i] for i in batches[step - 1]]
        features, *rest = batch(drawn, rng)
        loss, slopes = gradients(weights, (features - mean) / spread, *rest)
        slope = np.concatenate([slopes[name].ravel() for name in weights])
        slope /= np.linalg.norm(slope)
        momentum[:] = MOMENTUM * momentum + slope
        ahead[:] = MOMENTUM * momentum + slope
        orthogonalise()
        rate = peak * min(step / 100, 1 - step / steps)
        for array, change in zip(weights.values(), np.split(update, ends[:-1]), strict=True):
            array -= rate * (change.reshape(array.shape) + DECAY * array)
        report(step, loss)
    weights["in0"][:-1] /= spread[:, None]
    weights["in0"][-1] -= mean @ weights["in0"][:-1]
    return weights


def _emphasis(example: Example) -> float:
    """Few photons and a floor are rare in the simulation, and costly to miss."""
    is_large = len(example.features) >= CELLS
    has_few_photons, has_floor = example.of_cells[:, 1].mean() > 1.5, example.of_frame[1] == 1
    return float(1 + is_large * (1 + 4 * has_few_photons + 2 * has_floor))


def initial_weights(features: int, rng: np.random.Generator) -> Weights:
    """Each dense layer's matrix, with its biases as a last row."""
    shapes = {"head": (WIDTH, OUTPUTS)}
    for layer in range(LAYERS + 1):
        shapes[f"in{layer}"] = (4 * WIDTH if layer else features, HIDDEN)
        shapes[f"out{layer}"] = (HIDDEN, WIDTH)
    weights = {
        name: rng.standard_normal((inputs + 1, outputs), np.float32) / inputs**0.5
        for name, (inputs, outputs) in shapes.items()
    }
    weights["head"] *= 0.1
    return weights


def batch(examples: Sequence[Example], rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Features, the matrices of means, and both kinds of label. Small frames repeat their cells."""
    picks = [np.resize(rng.permutation(len(example.features)), CELLS) for example in examples]
    features, places, of_cells = (
        np.stack(
            [getattr(example, name)[own] for example, own in zip(examples, picks, strict=True)]
        )
        for name in ("features", "places", "of_cells")
    )
    return features, neighbours(places), of_cells, np.stack([e.of_frame for e in examples])


def gradients(
    weights: Weights,
    features: np.ndarray,
    means: np.ndarray,
    of_cells: np.ndarray,
    of_frame: np.ndarray,
) -> tuple[float, Weights]:
    """A batch's loss, and its gradient in each layer."""
    outputs, inputs = forward(weights, features, means)
    loss, slope = _loss(outputs, of_cells, of_frame)
    slopes = {}

    def back(name: str, slope: np.ndarray) -> np.ndarray:
        values, flat = (a.reshape(-1, a.shape[-1]) for a in (inputs[name], slope))
        slopes[name] = np.vstack([values.T @ flat, flat.sum(axis=0)])
        return (flat @ weights[name][:-1].T).reshape(inputs[name].shape)

    slope = back("head", slope)
    for layer in range(LAYERS, -1, -1):
        context = back(f"in{layer}", back(f"out{layer}", slope) * (inputs[f"out{layer}"] > 0))
        if layer:
            own, *pooled = np.split(context, 4, axis=-1)
            slope = slope + own + (means.mT @ np.stack(pooled)).sum(axis=0)
    return loss, slopes


def _loss(
    outputs: np.ndarray, of_cells: np.ndarray, of_frame: np.ndarray
) -> tuple[float, np.ndarray]:
    """Laplace likelihoods for the cells; logistic and absolute losses for the frame."""
    shares = np.float32(1 / outputs.shape[1])
    miss = np.concatenate([outputs[..., :2] - of_cells[..., :2], of_cells[..., 2:]], axis=-1)
    counted, miss = shares * CELL_WEIGHTS * np.isfinite(miss), np.nan_to_num(miss)
    size, errors = np.hypot(miss, LEAST_ERROR), outputs[..., 2:OF_CELLS]
    precision = np.exp(-errors)
    loss = (counted * (size * (precision + PLAIN) + errors)).sum()
    of_values = (counted * miss / size * (precision + PLAIN))[..., :2]
    of_errors = counted * (1 - size * precision)

    frame = (shares * outputs[..., OF_CELLS:]).sum(axis=1)
    counted, labels = FRAME_WEIGHTS * np.isfinite(of_frame), np.nan_to_num(of_frame)
    odds, facts, miss = frame[:, :ODDS], labels[:, :ODDS], (frame - labels)[:, ODDS:]
    size = np.hypot(miss, LEAST_ERROR)
    loss += (counted * np.hstack([np.logaddexp(0, odds) - odds * facts, size])).sum()
    of_means = counted * np.hstack([0.5 + 0.5 * np.tanh(odds / 2) - facts, miss / size])
    of_means = np.repeat(shares * of_means[:, None], outputs.shape[1], axis=1)
    slope = np.concatenate([of_values, of_errors, of_means], axis=-1)
    return float(loss) / len(outputs), slope / len(outputs)
