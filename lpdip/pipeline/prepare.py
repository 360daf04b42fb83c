"""From a caller's readings to the observation that every method sees.

Whatever is the sensor's and not the scene's is measured here, once, on the whole frame. A frame
that needs no correction is not copied.
"""

from typing import Any, NamedTuple

import numpy as np

from lpdip import checks
from lpdip.observation import BRIGHTEST, Observation
from lpdip.operators import Operator
from lpdip.pipeline.units import LEAST_FILL_VALUE, Units, in_working_units
from lpdip.sensor import CFA, Noise, as_noise, clipping, estimate_noise
from lpdip.sensor.balance import guessed_gains
from lpdip.sensor.banding import column_offsets, row_offsets
from lpdip.sensor.defects import defect_places
from lpdip.sensor.greens import green_gains
from lpdip.strips import for_each_strip
from lpdip_kernels import Array, Kernels

NOISELESS_DEFECT = 0.03  # of white: what a defect is judged against, where there is no noise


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
    hidden, callers, cfa = np.empty((2, 0), int), raw, operator.cfa
    is_noisy = np.any(noise.sigma) or np.any(noise.gain)
    are_pixels = operator.reach is not None  # a user's own readings need not be a sensor's
    with checks.kernels_beside(raw) as home:
        # A defect would make a mosaic ring, so it is hidden from the method even if it is kept.
        if cfa is not None or (are_pixels and is_noisy and not keep_defects):
            white = 0 if is_noisy else in_working_units(raw, operator, noise)[0].scale
            judged = noise if is_noisy else Noise(NOISELESS_DEFECT * white)
            balanced = cfa and cfa.with_filters(cfa.filters * (1 if gains is None else gains))
            if (defects := defect_places(raw, balanced, judged, home)).size:
                raw, places = raw.astype(checks.result_type(raw)), tuple(map(home.asarray, defects))
                if keep_defects or not is_noisy:
                    sizes = abs(home.to_host(raw[places]).astype(float))
                    hidden = defects[:, sizes < max(LEAST_FILL_VALUE, BRIGHTEST * white)]
                raw[places] = np.nan
        if are_pixels:
            raw = _corrected(raw, callers, cfa, noise, home)
        if cfa is not None and gains is None:
            gains = guessed_gains(raw, cfa, noise, home)
    return Prepared(*in_working_units(raw, operator, noise, gains), hidden)


def _corrected(raw: Array, callers: Array, cfa: CFA | None, noise: Noise, home: Kernels) -> Array:
    """`raw` without the bias of a clipped floor, unequal greens, or row and column offsets."""
    if noise.limits[0] > -np.inf:
        raw = _unclipped(raw, cfa, noise, home)
    if cfa is None and raw.shape[2] > 1:
        return raw  # a colour image's rows are no longer the sensor's
    array = cfa or CFA([[[1]]])

    def plane() -> Array:
        return raw.reshape(raw.shape[:2])

    def writable() -> Array:
        nonlocal raw
        raw = raw.astype(checks.result_type(raw), order="C") if raw is callers else raw
        return plane()

    if (factors := green_gains(plane(), array, noise, home)) is not None:
        offsets = np.broadcast_to(noise.offset, len(array.filters))[array.indices((2, 2))]
        for site in zip(*np.nonzero(factors != 1), strict=True):
            readings = writable()[site[0] :: 2, site[1] :: 2]
            readings += float(factors[site] - 1) * (readings - float(offsets[site]))
    for measure, shape in ((row_offsets, (-1, 1)), (column_offsets, (1, -1))):
        if (found := measure(plane(), array, noise, home)) is not None:
            writable()[...] -= home.asarray(found.reshape(shape), checks.result_type(raw))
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
