"""Images and strategies for the tests of learning."""

import math

import numpy as np
from hypothesis import strategies as st

from lpdip import denoise_tvp
from lpdip.tv.checks import checked_spacing
from lpdip.tv.learning.training_set import TrainingSet
from lpdip_kernels import open_kernels

COUNTEREXAMPLE = np.array([-10.0, 2, 98, 110]), np.array([0.0, 20, 80, 100])
ALPHAS = st.floats(0.02, 2)
ORDERS = st.sampled_from([1, 1.02, 2, 40, math.inf]) | st.floats(1, 6)


@st.composite
def noise_images(draw):
    shape = draw(st.sampled_from([(9,), (4, 5), (3, 2, 3)]))
    return np.random.default_rng(draw(st.integers(0, 2**32))).normal(size=shape)


def rms(values):
    return math.sqrt(np.mean(np.square(values, dtype=float)))


def with_noise(clean, sigma=0.15, seed=0):
    """A (noisy, clean) pair."""
    return clean + np.random.default_rng(seed).normal(0, sigma, clean.shape), clean


def shape_of_norm(side, p):
    """A ball of the ℓp norm: a diamond, a disc or a square."""
    offsets = np.indices((side, side)) - (side - 1) / 2
    return (np.linalg.norm(offsets, p, axis=0) < side / 3).astype(float)


def training_set(noisy, clean, spacing=None):
    spacing = checked_spacing(spacing, noisy.ndim)
    return TrainingSet.of(open_kernels("cpu"), [noisy[None]], [clean[None]], spacing)


def error_at(noisy, clean, alpha, p, tol=1e-5, **options):
    return rms(denoise_tvp(noisy, alpha, p, tol=tol, **options) - clean)
