"""A small network over a set of elements, which tells noise from texture.

One set of weights reads a frame's cells, and another the bands of its spectrum. Each layer mixes
an element's state with the means of its neighbours' states, as in Deep Sets (Zaheer and others,
2017). Each value that it predicts is a weighted mean of some direct measurements, plus a
correction, so it can be as exact as the best of those. `lpdip.training.noise` trains it.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lpdip.sensor.estimation.blocks import product

LAYERS = 3
NEAR = 0.2  # The standard deviation of a neighbourhood, in the units of `Elements.places`.

Weights = dict[str, np.ndarray]


class Elements(NamedTuple):
    """What the network reads. In training, each array has a first axis of frames."""

    features: np.ndarray  # (elements, features)
    places: np.ndarray  # (elements, 3): neighbours are near in the first two, or in the third
    measurements: np.ndarray  # (elements, values, choices): rough measurements of each value


class Prediction(NamedTuple):
    values: np.ndarray  # (elements, values)
    errors: np.ndarray  # their expected absolute errors
    odds: np.ndarray  # the log odds of some facts about the whole frame
    attention: np.ndarray  # the weight of each of the measurements


def predict(weights: Weights, elements: Elements, inputs: Weights | None = None) -> Prediction:
    """Training passes `inputs`, which gets the input of each dense layer."""
    inputs, means = {} if inputs is None else inputs, neighbourhoods(elements.places)

    def dense(name: str, values: np.ndarray) -> np.ndarray:
        inputs[name], matrix = values, weights[name][:-1]
        rows = values.reshape(-1, len(matrix))
        rows = product(rows, matrix) if values.ndim == 2 else rows @ matrix
        return (rows + weights[name][-1]).reshape(*values.shape[:-1], -1)

    state = dense("out0", np.maximum(dense("in0", elements.features), 0))
    for layer in range(1, LAYERS + 1):
        context = np.concatenate([state, *(means @ state)], axis=-1)
        state = state + dense(f"out{layer}", np.maximum(dense(f"in{layer}", context), 0))
    outputs = dense("values", state).reshape(*elements.measurements.shape[:-1], -1)
    attention = np.exp(outputs[..., 2:] - outputs[..., 2:].max(axis=-1, keepdims=True))
    attention /= attention.sum(axis=-1, keepdims=True)
    values = outputs[..., 0] + np.vecdot(attention, elements.measurements)
    return Prediction(values, np.exp(outputs[..., 1]), dense("odds", state).mean(-2), attention)


def neighbourhoods(places: np.ndarray) -> np.ndarray:
    """(3, ..., elements, elements): matrices that average over each kind of neighbour, and all."""
    y, x, z = (np.square(p[..., None] - p[..., None, :]) for p in np.moveaxis(places, -1, 0))
    nearness = np.exp(np.stack([y + x, z, 0 * y]).clip(0, 50 * NEAR**2) / (-2 * NEAR**2))
    return nearness / nearness.sum(axis=-1, keepdims=True)


def weights_path(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.npz")


@functools.cache
def shipped(name: str) -> Weights:
    """The weights for "cells" or for "spectrum"."""
    with np.load(weights_path(name)) as archive:
        return {layer: archive[layer].astype(float) for layer in archive.files}
