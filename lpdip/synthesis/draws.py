"""Random numbers for many recipes at once."""

import numpy as np


def sometimes(
    chance: float, values: np.ndarray, otherwise: np.ndarray | float, rng: np.random.Generator
) -> np.ndarray:
    """Each row of `values` with this `chance`, and `otherwise` for the rest."""
    chosen = rng.random(len(values)) < chance
    return np.where(chosen.reshape(-1, *[1] * (values.ndim - 1)), values, otherwise)


def log_uniform(least: float, most: float, count: int, rng: np.random.Generator) -> np.ndarray:
    return np.exp(rng.uniform(np.log(least), np.log(most), count))
