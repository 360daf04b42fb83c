"""Point spread functions for `Blur`: computed from optics, or measured from stars or beads.

`widefield` and `from_points` make a kernel. `is_centred_on_corner`, `background` and `resampled`
check and adapt one that the user gives. All are NumPy arrays of (height, width) or (depth, height,
width), whose centre is at half of each side, rounded down.
"""

import math
from collections.abc import Sequence

import numpy as np
import scipy  # Its modules are slow to import, and this way they load on first use.

ANGLES = 256  # Samples of the aperture. The phase turns under a radian from each to the next.
SUBPIXELS = 3  # Along each side of a pixel, over which its light is summed.

SIGNIFICANCE = 10  # A point's least height, in standard deviations of its surroundings.
MOST_POINTS = 64  # The brightest ones. More would add noise and time, and little light.
RADIUS = 3  # Of a measured kernel, in full widths at half maximum.
HOT_PIXEL = 0.05  # Optics put more than this share of a peak's height into the pixels beside it.
FLAT_TOP = 3  # With this many readings at its highest value, a point is saturated.

LEAST_SIDE = 7  # A smaller kernel has no rim that tells a background from its own wings.
MOST_BACKGROUND = 0.05  # The share of a kernel's light that an even background may hold.
EVEN = 0.9  # A rim this bright, beside the ring inside it, is no longer falling off.
MOST_COARSENESS = 2.0  # A kernel's voxel over the image's. Detail beyond it cannot be interpolated.


def widefield(
    na: float, wavelength: float, index: float, voxel: Sequence[float], shape: Sequence[int]
) -> np.ndarray:
    """The image of a freely turning dipole through a perfect lens, as (depth, height, width).

    It is `|I₀|² + 2 |I₁|² + |I₂|²`, in the integrals of Richards and Wolf, "Electromagnetic
    diffraction in optical systems II", 1959. Over the aperture's angles θ, with the wavenumber k,

        Iₙ(r, z) = ∫ √cos θ sin θ gₙ Jₙ(k r sin θ) exp(i k z cos θ) dθ

    where g is `1 + cos θ`, `sin θ` and `1 − cos θ`. `voxel` is in the unit of `wavelength`.
    """
    angles = (np.arange(ANGLES) + 0.5) / ANGLES * math.asin(na / index)
    cos, sin, k = np.cos(angles), np.sin(angles), 2 * math.pi * index / wavelength
    z, y, x = (size * (np.arange(n) - n // 2) for size, n in zip(voxel, shape, strict=True))
    within = (np.arange(SUBPIXELS) - SUBPIXELS // 2) / SUBPIXELS
    y, x = y[:, None] + voxel[1] * within, x[:, None] + voxel[2] * within
    distances = np.hypot.outer(y, x)
    # The intensity is tabulated by radius, at 32 samples to λ / NA, and then interpolated.
    radii = np.arange(0, distances.max() + wavelength, wavelength / na / 32)
    pupil = np.sqrt(cos) * sin * np.exp(1j * k * np.outer(z, cos))
    orders = [
        abs(pupil * factor @ scipy.special.jv(order, k * np.outer(sin, radii))) ** 2
        for order, factor in enumerate((1 + cos, math.sqrt(2) * sin, 1 - cos))
    ]
    profiles = np.sum(orders, axis=0)
    kernel = np.array([np.interp(distances, radii, each).sum(axis=(1, 3)) for each in profiles])
    return kernel / kernel.sum()


def from_points(image: np.ndarray) -> np.ndarray:
    """The mean of the points of light in a plane or a volume, each centred and less its background.

    A point's weight is the inverse of its squared distance from their median. That leaves out
    those that are noisy, double, or no points at all.
    """
    places, widths = _find_points(image)
    if len(places):
        radii = np.ceil(RADIUS * np.median(widths, axis=0)).astype(int)
        # A stack is seldom as deep as that, so the kernel is as deep as most of its beads allow.
        room = np.minimum(places, np.array(image.shape) - 1 - places)
        radii = np.minimum(radii, np.quantile(room, 0.25, axis=0).astype(int))
        places = places[(room >= radii).all(axis=1)]
    cuts = (image[tuple(map(slice, place - radii, place + radii + 1))] for place in places)
    points = np.array([point for cut in cuts if (point := _centred_point(cut)) is not None])
    if not len(points):
        raise ValueError(
            "found no star or bead to measure the blur from: one must stand alone on an even "
            "background, away from the edges, well above the noise, and not be saturated"
        )
    median = np.median(points, axis=0)
    differences = (points - median).reshape(len(points), -1)
    errors = differences**2 @ abs(median.ravel())
    for difference in differences:  # What stands out from the rest is a neighbour or a hot pixel.
        difference *= abs(difference) < 4 * _robust_sigma(difference) + abs(median.ravel()) / 4
    weights = 1 / (errors + np.quantile(errors, 0.25) + 1e-30)
    kernel = median + np.average(differences, axis=0, weights=weights).reshape(median.shape)
    # Beyond where the wings first sink into the noise, there is only noise.
    smooth = scipy.ndimage.gaussian_filter(kernel, 1)
    regions = scipy.ndimage.label(smooth > 2 * _robust_sigma(_ring(_in_focus(smooth), 0)))[0]
    kernel = kernel.clip(0) * (regions == regions[tuple(radii)])
    return kernel / kernel.sum()


def _find_points(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of the brightest peaks, and their full widths at half maximum along each axis."""
    smooth = scipy.ndimage.gaussian_filter(image, 1)
    heights = smooth - scipy.ndimage.uniform_filter(smooth, 15)
    is_peak = smooth == scipy.ndimage.maximum_filter(smooth, 7)
    is_peak &= heights > SIGNIFICANCE * _robust_sigma(heights)
    places, widths = [], []
    for place in np.argwhere(is_peak)[np.argsort(-heights[is_peak])[: 16 * MOST_POINTS]]:
        # Along each axis, up to 32 pixels each way: the width at half of the peak's height, and the
        # sum of the peak's two neighbours over that height.
        near, sides, beside = [slice(max(at - 32, 0), at + 33) for at in place], [], []
        for axis, (at, part) in enumerate(zip(place, near, strict=True)):
            line = image[(*place[:axis], part, *place[axis + 1 :])]
            line, middle = line - np.quantile(line, 0.25), at - part.start
            runs = scipy.ndimage.label(line >= line[middle] / 2)[0]
            sides.append(np.count_nonzero(runs == runs[middle]))
            beside.append(line[max(middle - 1, 0) : middle + 2].sum() / (line[middle] or 1) - 1)
        if beside[-1] > 2 * HOT_PIXEL:
            places.append(place)
            widths.append(sides)
    return np.array(places[:MOST_POINTS]), np.array(widths[:MOST_POINTS])


def _centred_point(cut: np.ndarray) -> np.ndarray | None:
    """A cut-out of one point with no background, centred, and with a middle third that sums to 1.

    It is None if the point is saturated, faint, beside a brighter one, or part of a line.
    """
    middle, point = np.array(cut.shape) // 2, cut
    for axis in (0, 1):  # The background may slope, down and across.
        plane = np.moveaxis(point[tuple(middle[:-2])], axis, 0)
        ramp = np.linspace(0, np.median(plane[-1] - plane[0]), len(plane))
        point = point - np.expand_dims(ramp, 1 - axis)
    point -= np.median(rim := _ring(point[tuple(middle[:-2])], 0))
    height = point[tuple(middle)]
    centre = tuple(slice(r - r // 3, r + r // 3 + 1) for r in middle)
    is_saturated = np.count_nonzero(cut[centre] == cut[centre].max()) >= FLAT_TOP
    if is_saturated or not SIGNIFICANCE * _robust_sigma(rim) < height > point[centre].max() / 2:
        return None
    # The centroid is that of the connected part above a quarter of the height.
    regions = scipy.ndimage.label(point > height / 4)[0]
    core = (point - height / 4) * (regions == regions[tuple(middle)])
    if core.sum() > core[(slice(1, -1),) * cut.ndim].sum() * 1.01:  # It runs on, as a line does.
        return None
    point = scipy.ndimage.shift(
        point, middle - scipy.ndimage.center_of_mass(core), order=3, mode="nearest"
    )
    return point / point[centre].sum()


def is_centred_on_corner(kernel: np.ndarray) -> bool:
    """Whether it wraps round its edges, as a kernel for a Fourier transform does."""
    corners = kernel[np.ix_(*[[0, -1]] * kernel.ndim)]
    middle = kernel[tuple(slice(side // 3, side - side // 3) for side in kernel.shape)]
    return bool(kernel.flat[0] == kernel.max() and corners.min() > 2 * abs(middle).max())


def background(kernel: np.ndarray) -> float:
    """The even level on which a peak plainly stands, or 0 if there is none that matters."""
    if min((plane := _in_focus(kernel)).shape) < LEAST_SIDE:
        return 0.0
    rim, inner = _ring(plane, 0), _ring(plane, min(plane.shape) // LEAST_SIDE)
    level, scatter = float(np.median(rim)), _robust_sigma(rim)
    is_plain = level >= EVEN * np.median(inner) and plane.max() - level > SIGNIFICANCE * scatter
    is_real = level > 5 * scatter / math.sqrt(rim.size)  # Chance does not explain it.
    matters = level * kernel.size > MOST_BACKGROUND * kernel.sum()
    return level if is_plain and is_real and matters else 0.0


def resampled(kernel: np.ndarray, coarseness: np.ndarray) -> np.ndarray:
    """For voxels that are smaller by these factors. Each gets the light that falls within it."""
    if max(coarseness) > MOST_COARSENESS:
        raise ValueError(
            f"the kernel's voxels are {max(coarseness):.3g} times as large as the image's, which "
            "is too coarse to interpolate: measure it again at the image's voxel size"
        )
    for axis, (length, factor) in enumerate(zip(kernel.shape, coarseness, strict=True)):
        if not math.isclose(factor, 1, rel_tol=0.01):
            edges = np.arange(length + 1) - length // 2 - 0.5
            radius = round(length // 2 * factor)
            wanted = ((np.arange(-radius, radius + 2) - 0.5) / factor).clip(edges[0], edges[-1])
            sums = np.insert(kernel.cumsum(axis), 0, 0, axis)
            # A monotone interpolation of the cumulative light makes no voxel negative.
            cumulative = scipy.interpolate.PchipInterpolator(edges, sums, axis)
            kernel = np.diff(cumulative(wanted), axis=axis)
    return kernel


def _in_focus(kernel: np.ndarray) -> np.ndarray:
    """The plane of the peak. In the others, a widefield microscope's light reaches the rim."""
    return kernel[np.unravel_index(kernel.argmax(), kernel.shape)[:-2]]


def _ring(values: np.ndarray, inset: int) -> np.ndarray:
    """The values that are `inset` pixels from the nearest end of a row or a column."""
    height, width = values.shape[-2:]
    down, across = (np.minimum(np.arange(n), np.arange(n)[::-1]) for n in (height, width))
    return values[..., np.minimum.outer(down, across) == inset]


def _robust_sigma(values: np.ndarray) -> float:
    """A standard deviation that ignores outliers, from the median absolute deviation."""
    return 1.4826 * float(np.median(abs(values - np.median(values))))
