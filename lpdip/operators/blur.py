"""Convolution with a point spread function, in a plane or in a volume."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks, smoothing
from lpdip.operators import psf
from lpdip.operators.fourier import bind_convolution
from lpdip.operators.mosaic import Mosaic
from lpdip.operators.protocol import Operator, Shape
from lpdip.sensor import CFA, as_cfa
from lpdip_kernels import Array, Chain, Kernels, Launch
from lpdip_kernels.jit import formula

LARGEST_SIDE = 255
MOST_TAPS = 200  # In all separable terms. Beyond it, Fourier transforms are quicker.
ROUNDING = 2e-7  # A separable term this much weaker than the first is float32's rounding.
# The most voxels that are solved for beyond a volume. Light from further out is so diffuse that
# these can stand in for it: with a widefield blur, 28 across gained 0.3 dB, at more cost.
VOLUME_OVERHANG = (12, 16, 16)
WIDEFIELD_DEPTH = 12  # A computed kernel's reach along the axis, in depths of field.
WIDEFIELD_RADIUS = 24  # Its reach across, in radii of Airy's disc.


class Blur(Operator):
    """Convolve each channel with `kernel`, as ``scipy.ndimage.convolve(mode="reflect")`` does.

    That is what `forward` simulates. `restore` does not assume that the scene is mirrored: it
    solves for what lies beyond the frame too.

    Parameters
    ----------
    kernel : array_like
        The point spread function: (height, width), or (depth, height, width) to blur volumes, of at
        most 255 pixels a side. Its centre is at half of each side, rounded down. It is used as
        given: one that does not add up to 1 changes the brightness.

    Examples
    --------
    >>> Blur([[0.25, 0.5, 0.25]]).forward([[0.0, 0.0, 4.0, 0.0]])
    array([[0., 1., 2., 1.]])
    """

    kernel: np.ndarray

    def __init__(self, kernel: ArrayLike) -> None:
        self.kernel = kernel = _checked_kernel(kernel)
        self.axes, reaches = kernel.ndim, [side // 2 for side in kernel.shape]
        self.reach, self.depth_reach = max(reaches[-2:]), sum(reaches[:-2])
        self.overhang = tuple(reaches if self.axes == 2 else map(min, reaches, VOLUME_OVERHANG))
        # Filters correlate with centred taps, so the kernel is made odd, and then flipped.
        self._taps = np.flip(np.pad(kernel, [(0, 1 - side % 2) for side in kernel.shape]))
        self._terms = _separable_terms(self._taps)

    @classmethod
    def gaussian(cls, sigma: float) -> Blur:
        """A Gaussian of this standard deviation in pixels, cut off at four of them."""
        if 8 * checks.positive_number(sigma, "sigma") + 1 > LARGEST_SIDE:
            raise ValueError(f"sigma must be at most {LARGEST_SIDE // 8} pixels, not {sigma}")
        taps = smoothing.gaussian(sigma, truncate=4)
        return cls(np.outer(taps, taps))

    @classmethod
    def measured(cls, kernel: ArrayLike, coarseness: float | Sequence[float] = 1.0) -> Blur:
        """From a picture of one point of light, as it was taken or as another program saved it.

        A kernel that is centred on its corner is turned round, and an even background is
        subtracted. It is then scaled to a sum of 1.

        Parameters
        ----------
        kernel : array_like
            (height, width) or (depth, height, width). Of a larger one, the middle 255 are kept.
        coarseness : float or sequence of float
            The size of its voxels over that of the image's, along each axis. It is at most 2.

        Examples
        --------
        >>> Blur.measured(100 + np.pad([[20, 60, 20]], [(3, 3), (2, 2)])).kernel[3]
        array([0. , 0. , 0.2, 0.6, 0.2, 0. , 0. ])
        """
        kernel = _checked_kernel(kernel, math.inf)
        if psf.is_centred_on_corner(kernel):
            kernel = np.fft.fftshift(kernel)
        kernel = psf.resampled(
            kernel - psf.background(kernel), _lengths(coarseness, "coarseness", kernel.ndim)
        )
        starts = (max(side // 2 - LARGEST_SIDE // 2, 0) for side in kernel.shape)
        kernel = kernel[tuple(slice(start, start + LARGEST_SIDE) for start in starts)]
        if not (total := kernel.sum()) > 0:
            raise ValueError(f"kernel is no point spread function: its values add up to {total:g}")
        return cls(kernel / total)

    @classmethod
    def from_points(cls, image: ArrayLike, *, channel_axis: int | None = None) -> Blur:
        """Measured from the stars or the beads in an image or a volume, which must be linear.

        Saturated points, hot pixels and sources that differ from the rest are left out.

        Parameters
        ----------
        image : array_like
            (height, width), or (depth, height, width) for a kernel of three dimensions.
        channel_axis : int, optional
            By default a last axis of 3 or 4 is colour. Channels are averaged.

        Raises
        ------
        ValueError
            If it holds no point of light that can be used.
        """
        array = checks.on_host(checks.real_array(image, "image")).astype(np.float32)
        if channel_axis is None and array.ndim > 2 and array.shape[-1] in (3, 4):
            array, channel_axis = array[..., :3], -1
        array = array if channel_axis is None else array.mean(axis=channel_axis)
        if array.ndim not in (2, 3) or not (is_read := np.isfinite(array)).any():
            raise ValueError(f"image must be a plane or a volume of readings, not {array.shape}")
        array[~is_read] = np.median(array[is_read])
        return cls(psf.from_points(array))

    @classmethod
    def widefield(
        cls, *, na: float, wavelength: float, index: float, voxel: Sequence[float]
    ) -> Blur:
        """Of a widefield fluorescence microscope with no aberrations, by vectorial diffraction.

        Parameters
        ----------
        na : float
            The objective's numerical aperture.
        wavelength : float
            Of the emitted light, in micrometres.
        index : float
            The refractive index of the immersion medium, which the specimen is taken to share.
        voxel : sequence of float
            The image's (depth, height, width) in micrometres. With two, the kernel is the plane
            in focus, for a thin specimen.

        Examples
        --------
        >>> Blur.widefield(na=1.4, wavelength=0.52, index=1.515, voxel=(0.3, 0.1, 0.1))
        Blur(<47×111×111 kernel>)
        """
        for name, value in {"na": na, "wavelength": wavelength, "index": index}.items():
            checks.positive_number(value, name)
        if not na < index:
            raise ValueError(f"na must be below the medium's refractive index, {index}, not {na}")
        sizes = _lengths(voxel, "voxel", 2 if np.size(voxel) == 2 else 3)
        if not 0.1 < wavelength < 3 or not wavelength / 200 < min(sizes) <= max(sizes[-2:]) < 20:
            raise ValueError(f"wavelength and voxel are in micrometres, not {wavelength}, {voxel}")
        # The depth of field is λ / (n − √(n² − NA²)), and Airy's disc has the radius 0.61 λ / NA.
        depth = WIDEFIELD_DEPTH * wavelength / (index - math.sqrt(index**2 - na**2))
        radius = WIDEFIELD_RADIUS * 0.61 * wavelength / na
        reaches = np.ceil([depth, radius, radius][-len(sizes) :] / sizes).astype(int)
        shape = [1, *(2 * reaches + 1).clip(max=LARGEST_SIDE)][-3:]
        kernel = psf.widefield(na, wavelength, index, [0, *sizes][-3:], shape)
        return cls(kernel.reshape(shape[-len(sizes) :]))

    def __repr__(self) -> str:
        return f"Blur(<{'×'.join(map(str, self.kernel.shape))} kernel>)"

    def require_usable(self) -> None:
        remedy = "Blur.measured(kernel) puts that right"
        if psf.is_centred_on_corner(self.kernel):
            raise ValueError(f"the kernel is centred on its corner, not its middle: {remedy}")
        if level := psf.background(self.kernel):
            raise ValueError(f"the kernel stands on a background of {level:.3g}: {remedy}")

    def bind_forward(self, kernels: Kernels, out: Array, image: Array) -> Launch:
        return self._bind(kernels, out, image, adjoint=False)

    def bind_adjoint(self, kernels: Kernels, out: Array, readings: Array) -> Launch:
        return self._bind(kernels, out, readings, adjoint=True)

    def _bind(self, kernels: Kernels, out: Array, values: Array, adjoint: bool) -> Launch:
        """As a sum of separable filters if the kernel has a low rank, or else by FFT."""
        if not self._terms:
            return bind_convolution(kernels, out, values, self.kernel, adjoint)
        spare, launches = kernels.xp.empty_like(out), []
        term = kernels.xp.empty_like(out) if len(self._terms) > 1 else out
        for index, taps in enumerate(self._terms):
            arrays = term if index else out, spare, values
            launches.append(
                smoothing.bind_separable(kernels, *arrays, taps, "symmetric", adjoint=adjoint)
            )
            if index:
                launches.append(kernels.each(_add, out.size, out, term))
        return Chain(launches)

    def normalised(self) -> tuple[Blur, float]:
        factor = float(abs(self.kernel).sum())
        return type(self)(self.kernel / factor), factor

    def flat_responses(self, channels: int) -> np.ndarray:
        return self.kernel.sum() * np.eye(channels)

    def norm(self, kernels: Kernels, image_shape: Shape) -> float:
        # Schur's test: the geometric mean of the matrix's largest row sum and column sum.
        columns = sizes = abs(self._taps)
        for length, taps in zip(image_shape, sizes.shape, strict=False):
            columns = np.tensordot(columns, _tap_counts(length, taps), (0, 1))
        return float(np.sqrt(sizes.sum() * columns.max()))


class BlurredMosaic(Operator):
    """A `Blur` of each band, read through a filter array as by `Mosaic`."""

    cfa: CFA
    period = 1  # `crop` cuts the array anywhere.

    def __init__(self, blur: Blur | ArrayLike, cfa: CFA | str | ArrayLike) -> None:
        self.blur, self.cfa = blur if isinstance(blur, Blur) else Blur(blur), as_cfa(cfa)
        if self.blur.axes != 2:
            raise ValueError(f"a mosaic's blur must be (height, width), not {self.blur}")
        self.kernel, self.mosaic = self.blur.kernel, Mosaic(self.cfa)
        self.reach, self.overhang = self.blur.reach, self.blur.overhang

    def require_usable(self) -> None:
        self.blur.require_usable()

    def bind_forward(self, kernels: Kernels, out: Array, image: Array) -> Launch:
        blurred = kernels.xp.empty_like(image)
        first = self.blur.bind_forward(kernels, blurred, image)
        return Chain([first, self.mosaic.bind_forward(kernels, out, blurred)])

    def bind_adjoint(self, kernels: Kernels, out: Array, readings: Array) -> Launch:
        colours = kernels.xp.empty_like(out)
        first = self.mosaic.bind_adjoint(kernels, colours, readings)
        return Chain([first, self.blur.bind_adjoint(kernels, out, colours)])

    def crop(self, shape: Shape, rows: slice, columns: slice) -> BlurredMosaic:
        return BlurredMosaic(self.blur, self.mosaic.crop(shape, rows, columns).cfa)

    def widened(self, rows: int, columns: int) -> BlurredMosaic:
        responses = self.cfa.filters[np.roll(self.cfa.tile, (rows, columns), (0, 1))]
        return BlurredMosaic(self.blur, CFA(responses))

    def normalised(self) -> tuple[BlurredMosaic, float]:
        (blur, light), (mosaic, response) = self.blur.normalised(), self.mosaic.normalised()
        return BlurredMosaic(blur, mosaic.cfa), light * response

    def recoloured(self, matrix: np.ndarray) -> BlurredMosaic:
        return BlurredMosaic(self.blur, self.mosaic.recoloured(matrix).cfa)

    def flat_responses(self, channels: int) -> np.ndarray:
        return self.blur.kernel.sum() * self.cfa.filters

    def norm(self, kernels: Kernels, image_shape: Shape) -> float:
        return self.blur.norm(kernels, image_shape) * self.mosaic.norm(kernels, image_shape)


def _checked_kernel(values: ArrayLike, largest: float = LARGEST_SIDE) -> np.ndarray:
    kernel = checks.on_host(checks.real_array(values, "kernel")).astype(float)
    if kernel.ndim not in (2, 3) or max(kernel.shape) > largest:
        raise ValueError(
            f"kernel must be (height, width) or (depth, height, width), of at most {LARGEST_SIDE} "
            f"a side, not {kernel.shape}; Blur.gaussian makes one from a standard deviation"
        )
    checks.require_finite(kernel, "kernel")
    if not kernel.any():
        raise ValueError("kernel is all zeros, so its readings say nothing of the image")
    return kernel


def _lengths(values: Any, name: str, axes: int) -> np.ndarray:
    if np.shape(values) not in ((), (axes,)):
        raise ValueError(f"{name} must have a value for each of {axes} axes, not {values}")
    return np.array([checks.positive_number(each, name) for each in np.broadcast_to(values, axes)])


def _separable_terms(taps: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Filters down and across that add up to `taps`, or none if that would be the slower way."""
    if taps.ndim > 2:
        return []
    down, weights, across = np.linalg.svd(taps)
    rank = np.count_nonzero(weights > ROUNDING * weights[0])
    is_quick = rank * sum(taps.shape) <= MOST_TAPS
    return [(down[:, k] * weights[k], across[k]) for k in range(rank * is_quick)]


def _tap_counts(length: int, taps: int) -> np.ndarray:
    """(pixels, taps): how often each tap falls on each pixel of a line, reflections included."""
    length = min(length, taps + 1)  # In a longer line, the other pixels are like the middle one.
    extended = np.pad(np.arange(length), taps // 2, "symmetric")
    counts = [np.bincount(extended[tap : tap + length], minlength=length) for tap in range(taps)]
    return np.transpose(counts)


@formula
def _add(i: int, out: Any, values: Any) -> None:
    out[i] += values[i]
