"""From a caller's readings to the observation that every method sees."""

from typing import Any

from lpdip.observation import Observation
from lpdip.operators import Operator
from lpdip.pipeline.units import Units, in_working_units
from lpdip.sensor import Noise, as_noise, estimate_noise
from lpdip_kernels import Array


def measured_noise(frames: Array, operator: Operator, sigma: Any) -> Noise:
    """The caller's `sigma`, or else an estimate from a stack of frames, for each colour."""
    cfa, axis = operator.cfa, operator.colour_axis
    colours = cfa or (1 if axis is None else frames.shape[1:][axis])
    if sigma is None:
        if cfa is not None or len(frames) == 1:
            sigma = estimate_noise(frames[0], cfa, channel_axis=axis)
        else:
            sigma = estimate_noise(frames, channel_axis=axis)
    return as_noise(sigma, colours)


def prepare(raw: Array, operator: Operator, noise: Noise) -> tuple[Observation, Units]:
    """The observation of one frame, and the way back from its units to the caller's."""
    return in_working_units(raw, operator, noise)
