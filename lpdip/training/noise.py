"""Training the networks of the noise estimate. They are small enough for plain NumPy."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lpdip.sensor.estimation.network import LAYERS, Elements, Weights, neighbourhoods, predict
from lpdip.training.noise_examples import Example
from lpdip_kernels import open_kernels

BATCH = 32  # Frames a step.
RATE, MOMENTUM, DECAY = 0.02, 0.9, 0.06
LEAST_ERROR = 0.01  # No value can earn more by being more exact than this.
HARMFUL = 0.5  # A log variance that is too high by more than this begins to erase content.


class Objective(NamedTuple):
    """A network's size, and the weights of the terms of its loss."""

    width: int
    elements: int  # that are drawn from each frame
    likelihood: tuple[float, ...]  # of each value, under a Laplace distribution
    absolute: tuple[float, ...]  # of its error: a likelihood alone would give up on hard frames
    excess: tuple[float, ...]  # of its excess beyond `HARMFUL`: in doubt, keep the content
    facts: tuple[float, ...]  # of each fact's logistic loss


CELLS = Objective(
    64, 24, (1, 0.4, 0.2), (4, 0.8, 0), (4, 0, 0), (4, 1.5, 0.7, 2, 0.8, 0.5, 0.8, 0.6, 0.8)
)
SPECTRUM = Objective(48, 25, (1, *[0.4] * 2, *[0.2] * 3), (6, *[2] * 5), (2, 0, 0, 0, 0, 0), ())


def train(
    examples: Sequence[Example],
    objective: Objective,
    steps: int,
    rng: np.random.Generator,
    report: Callable[[float], object] = lambda loss: None,
) -> Weights:
    """Muon, with a rate that rises briefly and then falls to zero. `report` gets each loss."""
    sample = [example.elements.features for example in examples[:4000]]
    features = np.concatenate(sample, dtype=np.float32)
    mean, deviation = features.mean(axis=0), features.std(axis=0) + 0.05
    weights = initial_weights(examples[0], objective, rng)
    ends = np.cumsum([array.size for array in weights.values()])
    momentum, ahead, update = np.zeros((3, ends[-1]), np.float32)
    shapes = [(len(array), array.shape[1]) for array in weights.values()]
    orthogonalise = open_kernels("cpu").orthogonalise(update, ahead, shapes)
    for step in range(1, steps + 1):
        drawn = batch(
            [examples[i] for i in rng.integers(len(examples), size=BATCH)], objective, rng
        )
        drawn.elements.features[...] = (drawn.elements.features - mean) / deviation
        loss, gradient = gradients(weights, drawn, objective)
        slope = np.concatenate([gradient[name].ravel() for name in weights])
        slope /= np.linalg.norm(slope)
        momentum[:] = MOMENTUM * momentum + slope
        ahead[:] = MOMENTUM * momentum + slope
        orthogonalise()
        rate = RATE * min(step / 100, 1 - step / steps)
        for array, change in zip(weights.values(), np.split(update, ends[:-1]), strict=True):
            array -= rate * (change.reshape(array.shape) + DECAY * array)
        report(loss)
    weights["in0"][:-1] /= deviation[:, None]
    weights["in0"][-1] -= mean @ weights["in0"][:-1]
    return weights


def initial_weights(example: Example, objective: Objective, rng: np.random.Generator) -> Weights:
    """Each dense layer's matrix, with its biases as a last row."""
    (values, choices), width = example.elements.measurements.shape[1:], objective.width
    shapes = {
        "values": (width, values * (2 + choices)),
        "odds": (width, max(len(objective.facts), 1)),
    }
    for layer in range(LAYERS + 1):
        inputs = 4 * width if layer else example.elements.features.shape[1]
        shapes[f"in{layer}"], shapes[f"out{layer}"] = (inputs, 2 * width), (2 * width, width)
    weights = {
        name: rng.standard_normal((inputs + 1, outputs), np.float32) / inputs**0.5
        for name, (inputs, outputs) in shapes.items()
    }
    weights["values"] *= 0.1
    return weights


def batch(examples: Sequence[Example], objective: Objective, rng: np.random.Generator) -> Example:
    """Some elements of each example, stacked. A small frame repeats its elements."""
    rows = []
    for elements, values, _ in examples:
        picks = rng.permutation(max(len(values), objective.elements))[: objective.elements] % len(
            values
        )
        rows.append([array[picks] for array in (*elements, values)])
    *arrays, values = (np.array(column).astype(np.float32) for column in zip(*rows, strict=True))
    return Example(Elements(*arrays), values, np.array([example.facts for example in examples]))


def gradients(weights: Weights, drawn: Example, objective: Objective) -> tuple[float, Weights]:
    """A batch's loss, and its gradient in each layer."""
    inputs: Weights = {}
    values, errors, odds, attention = predict(weights, drawn.elements, inputs)
    frames, elements = values.shape[:2]
    likelihood, absolute, excess, of_facts = (
        np.array(each, values.dtype) for each in objective[2:]
    )

    counted = np.isfinite(drawn.values).astype(values.dtype) / (frames * elements)
    miss = np.nan_to_num(values - drawn.values)
    size, harm = np.hypot(miss, LEAST_ERROR), np.maximum(miss - HARMFUL, 0)
    terms = likelihood * (size / errors + np.log(errors)) + absolute * size + excess * harm
    by_value = counted * ((likelihood / errors + absolute) * miss / size + excess * (harm > 0))
    by_error = counted * likelihood * (1 - size / errors)
    measurements = drawn.elements.measurements
    departures = measurements - np.vecdot(attention, measurements)[..., None]
    by_output = np.concatenate(
        [by_value[..., None], by_error[..., None], by_value[..., None] * attention * departures], -1
    )
    loss, by_odds = (counted * terms).sum(), np.zeros((frames, elements, odds.shape[1]), odds.dtype)
    if objective.facts:
        counted, facts = of_facts * np.isfinite(drawn.facts) / frames, np.nan_to_num(drawn.facts)
        loss += (counted * (np.logaddexp(0, odds) - odds * facts)).sum()
        by_odds += (counted * (0.5 + 0.5 * np.tanh(odds / 2) - facts))[:, None] / elements
    gradient = {}

    def back(name: str, slope: np.ndarray) -> np.ndarray:
        given, flat = (a.reshape(frames * elements, -1) for a in (inputs[name], slope))
        gradient[name] = np.vstack([given.T @ flat, flat.sum(axis=0)])
        return flat if name == "in0" else (flat @ weights[name][:-1].T).reshape(inputs[name].shape)

    slope = back("values", by_output) + back("odds", by_odds)
    means = neighbourhoods(drawn.elements.places)
    for layer in range(LAYERS, -1, -1):
        context = back(f"in{layer}", back(f"out{layer}", slope) * (inputs[f"out{layer}"] > 0))
        if layer:
            direct, *pooled = np.split(context, 4, axis=-1)
            slope = slope + direct + (means.mT @ np.stack(pooled)).sum(axis=0)
    return float(loss), gradient
