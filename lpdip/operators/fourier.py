"""Convolution by Fourier transforms, for a kernel too large and irregular to apply tap by tap."""

import numpy as np

from lpdip_kernels import Array, Kernels, Launch


def bind_correlation(
    kernels: Kernels, out: Array, values: Array, taps: np.ndarray, adjoint: bool
) -> Launch:
    """Correlate (height, width, channels) with centred `taps`, mirrored at its edges."""
    from scipy.fft import next_fast_len  # slow to import

    xp, (height, width), radii = kernels.xp, values.shape[:2], np.array(taps.shape) // 2
    # For each pixel of the mirrored image, the pixel that it repeats.
    rows, columns = (
        np.pad(np.arange(n), r, "symmetric") for n, r in zip((height, width), radii, strict=True)
    )
    size = next_fast_len(len(rows), real=True), next_fast_len(len(columns), real=True)
    spectrum = xp.fft.rfft2(kernels.asarray(taps, values.dtype), size)
    conjugate, mirrored = spectrum.conj(), [kernels.asarray(rows), kernels.asarray(columns)]

    def filtered(planes: Array, factors: Array) -> Array:
        return xp.fft.irfft2(xp.fft.rfft2(planes, size) * factors, size)

    def forward() -> None:
        planes = xp.moveaxis(values, 2, 0).take(mirrored[0], axis=1).take(mirrored[1], axis=2)
        out[...] = xp.moveaxis(filtered(planes, conjugate)[:, :height, :width], 0, 2)

    def backward() -> None:
        image = xp.moveaxis(filtered(xp.moveaxis(values, 2, 0), spectrum), 0, 2)
        for sources, radius in ((rows, radii[0]), (columns, radii[1])):
            # Fold each margin back onto the pixels that it mirrors, and turn to the other axis.
            end = len(sources) - radius
            for line in (*range(radius), *range(end, end + radius)):
                image[radius + sources[line]] += image[line]
            image = image[radius:end].swapaxes(0, 1)
        out[...] = image

    return backward if adjoint else forward
