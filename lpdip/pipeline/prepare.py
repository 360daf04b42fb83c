"""From a caller's readings to the observation that every method sees.

Whatever is the sensor's and not the scene's is measured here, once, on the whole frame. A frame
that needs no correction is not copied.
"""

import dataclasses
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from lpdip import checks
from lpdip.observation import BRIGHTEST, Observation
from lpdip.operators import Operator
from lpdip.pipeline.units import LEAST_FILL_VALUE, Units, in_working_units
from lpdip.sensor import CFA, Noise, as_noise, clipping, estimate_noise
from lpdip.sensor.faults.balance import guessed_gains
from lpdip.sensor.faults.banding import column_offsets, row_offsets
from lpdip.sensor.faults.defects import defect_places
from lpdip.sensor.faults.greens import green_gains
from lpdip.strips import for_each_strip
from lpdip_kernels import Array, Kernels

NOISELESS_DEFECT = 0.1  # of white: what a defect is judged against, where there is no noise


class Prepared(NamedTuple):
    observation: Observation
    units: Units  # the way back to the caller's
    hidden: np.ndarray  # (2, count): a mosaic's defects that the result is to show all the same


def measured_noise(frames: Array, operator: Operator, sigma: Any) -> Noise:
    """The caller's `sigma`, or else an estimate from a stack of frames, for each colour."""
    cfa, axis = operator.cfa, operator.colour_axis
    colours = cfa or (1 if axis is None else frames.shape[1:][axis])
    if sigma is None:
        sigma = estimate_noise(frames[0] if len(frames) == 1 else frames, cfa, channel_axis=axis)
    return as_noise(sigma, colours)


def prepare(
    raw: Array, operator: Operator, noise: Noise, gains: np.ndarray | None, keep_defects: bool
) -> Prepared:
    """`gains` are the channels of a mosaic's grey, which are guessed if they are not given."""
    hidden, cfa = np.empty((2, 0), int), operator.cfa
    if operator.reach is None:  # a user's own readings need not be a sensor's pixels
        return Prepared(*in_working_units(raw, operator, noise), hidden)
    with checks.kernels_beside(raw) as home:
        # With no noise to judge by, every reading is kept. But a defect would make a mosaic ring,
        # so it is hidden from the method all the same.
        is_noisy = not noise.is_zero
        is_kept = keep_defects or not is_noisy
        if cfa is not None or not is_kept:
            white = 0 if is_noisy else in_working_units(raw, operator, noise)[0].scale
            judged = noise if is_noisy else Noise(NOISELESS_DEFECT * white)
            balanced = cfa and cfa.with_filters(cfa.filters * (1 if gains is None else gains))
            if (defects := defect_places(raw, balanced, judged, home)).size:
                raw, places = raw.astype(checks.result_type(raw)), tuple(map(home.asarray, defects))
                sizes = abs(home.to_host(raw[places]).astype(float))
                hidden = defects[:, is_kept & (sizes < max(LEAST_FILL_VALUE, BRIGHTEST * white))]
                raw[places] = np.nan
        if noise.limits[0] > -np.inf or (cfa is None and noise.limits[1] < np.inf):
            raw = _unclipped(raw, cfa, noise, home)
        if cfa is not None:
            raw = _without_patterns(raw, cfa, noise, home)
            gains = guessed_gains(raw, cfa, noise, home) if gains is None else gains
        elif raw.shape[2] != 3:  # a colour image's rows are no longer the sensor's
            planes = list(home.xp.moveaxis(raw, 2, 0))
            mended = [
                _without_patterns(plane, CFA([[[1]]]), _of_channel(noise, channel), home)
                for channel, plane in enumerate(planes)
            ]
            raw = raw if all(map(is_, planes, mended)) else home.xp.stack(mended, axis=2)
    return Prepared(*in_working_units(raw, operator, noise, gains), hidden)


def _of_channel(noise: Noise, channel: int) -> Noise:
    def own(values: Any) -> Any:
        return np.atleast_1d(values).take([channel], axis=-1, mode="wrap")

    levels = {name: own(getattr(noise, name)) for name in ("sigma", "gain", "offset")}
    shading = None if noise.shading is None else own(noise.shading)
    return dataclasses.replace(noise, **levels, shading=shading)


def _without_patterns(raw: Array, cfa: CFA, noise: Noise, home: Kernels) -> Array:
    """Readings of (height, width) without unequal greens, or offsets of rows or columns."""
    dtype = checks.result_type(raw)
    if (factors := green_gains(raw, cfa, noise, home)) is not None:
        raw, offsets = raw.astype(dtype), np.broadcast_to(noise.offset, len(cfa.filters))
        for row, column in np.argwhere(factors != 1):
            green, offset = raw[row::2, column::2], float(offsets[cfa.tile[row, column]])
            green += float(factors[row, column] - 1) * (green - offset)
    for measure, shape in ((row_offsets, (-1, 1)), (column_offsets, (1, -1))):
        if (found := measure(raw, cfa, noise, home)) is not None:
            raw = home.xp.subtract(raw, home.asarray(found.reshape(shape), dtype), dtype=dtype)
    return raw


def _unclipped(raw: Array, cfa: CFA | None, noise: Noise, home: Kernels) -> Array:
    out = home.xp.empty(raw.shape, checks.result_type(raw))

    def in_strip(rows: slice) -> None:
        wider = slice(max(rows.start - clipping.REACH, 0), rows.stop + clipping.REACH)
        local = noise.crop(raw.shape, wider, slice(None))
        if cfa is None:
            result = clipping.unclip(raw[wider], local, channel_axis=-1)
        else:
            result = clipping.unclip(raw[wider], local, cfa[wider])
        out[rows] = result[rows.start - wider.start : rows.stop - wider.start]

    for_each_strip(in_strip, raw, 2**20)
    return out
