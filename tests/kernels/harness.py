"""Random inputs for a back end, each beside its float64 twin, and checks of what comes out."""

import numpy as np
from hypothesis import strategies as st

from lpdip_kernels.contract import VARIANCE_FLOOR, Norm, Operand, padded
from tests.reference import network as reference

# Errors are relative to the largest value of a result, or to its usual size if that is more.
TOLERANCE = {np.dtype(np.float32): 5e-5, np.dtype(np.float16): 3e-3}

MAPS = ["full", "plain", "slope", "shift", "scale", "relu"]
ADDENDS = ["none", "apart", "out"]

seeds = st.integers(0, 2**32 - 1)
maps = st.sampled_from(MAPS)
addends = st.sampled_from(ADDENDS)


class Harness:
    def __init__(self, kernels, seed=0):
        self.kernels = kernels
        self.rng = np.random.default_rng(seed)
        self.tolerance = TOLERANCE[kernels.storage]

    def normal(self, shape, mean=0.0, spread=1.0):
        """Values that the storage type holds exactly."""
        return self.rng.normal(mean, spread, shape).astype(self.kernels.storage).astype(float)

    def floats(self, values):
        return self.kernels.asarray(np.array(values, np.float32))

    def blank_floats(self, shape):
        return self.floats(np.full(shape, np.nan))

    def activations(self, values):
        channels = values.shape[-1]
        values = np.pad(values, [(0, 0)] * 3 + [(0, padded(channels) - channels)])
        return self.kernels.asarray(values.astype(self.kernels.storage))

    def blank(self, shape, dtype=None):
        shape = (*shape[:3], padded(shape[3]))
        return self.kernels.asarray(np.full(shape, np.nan, dtype or self.kernels.storage))

    def output(self, shape, addend):
        """An output, an addend of the kind named, and the addend's values."""
        if addend == "none":
            return self.blank(shape), None, 0.0
        values = self.normal(shape)
        array = self.activations(values)
        return (array if addend == "out" else self.blank(shape)), array, values

    def operand(self, shape, kind="full"):
        """An operand with the kind of map named, and its values as read."""
        values = self.normal(shape)
        scale = self.normal(shape[-1]) if kind in ("full", "scale", "relu") else None
        shift = self.normal(shape[-1]) if kind in ("full", "shift", "relu") else None
        slope = {"full": 0.2, "slope": 0.1, "relu": 0.0}.get(kind, 1.0)
        arrays = [None if each is None else self.floats(each) for each in (scale, shift)]
        operand = Operand(self.activations(values), *arrays, slope)
        return operand, reference.leaky_relu(self.affine(operand, shape[-1]), slope)

    def affine(self, operand, channels):
        """An operand's values before LeakyReLU."""
        scale = 1.0 if operand.scale is None else self.host(operand.scale)
        shift = 0.0 if operand.shift is None else self.host(operand.shift)
        return scale * self.host(operand.values)[..., :channels] + shift

    def norm(self, channels):
        parameters = [self.floats(self.normal(channels)) for _ in range(2)]
        return Norm(*parameters, *(self.blank_floats(channels) for _ in range(4)))

    def host(self, array):
        return self.kernels.to_host(array).astype(float)

    def check(self, array, expected, usual=1.0):
        assert array.shape == expected.shape
        self.check_values(self.host(array), expected, usual)

    def check_values(self, values, expected, usual=1.0):
        limit = self.tolerance * max(usual, np.abs(expected).max())
        np.testing.assert_allclose(values, expected, rtol=0, atol=limit, equal_nan=False)

    def check_activations(self, array, expected, usual=1.0):
        channels = expected.shape[-1]
        values = self.host(array)
        assert values.shape == (*expected.shape[:3], padded(channels))
        self.check_values(values[..., :channels], expected, usual)
        np.testing.assert_array_equal(values[..., channels:], 0)

    def check_norm(self, norm, expected):
        mean, inverse_std = self.host(norm.mean), self.host(norm.inverse_std)
        variance = expected.var(reference.PIXELS)
        self.check_values(mean, expected.mean(reference.PIXELS))
        self.check_values(inverse_std**-2, variance + VARIANCE_FLOOR)
        assert (inverse_std <= 1.001 / np.sqrt(VARIANCE_FLOOR)).all()
        scale = self.host(norm.gain) * inverse_std
        np.testing.assert_allclose(self.host(norm.scale), scale, rtol=1e-5)
        error = self.host(norm.shift) - (self.host(norm.bias) - mean * scale)
        assert (np.abs(error) <= 1e-5 * (1 + np.abs(mean * scale))).all()
