"""The scores of `lpdip.metrics`."""

import lpdip
from timings.case import Case, noisy, photograph


def pair(shape):
    clean = photograph(shape)
    return noisy(clean), clean


def skimage_psnr(image, reference):
    from skimage.metrics import peak_signal_noise_ratio

    return lambda: peak_signal_noise_ratio(reference, image, data_range=1)


CASES = [
    Case(
        "cpsnr",
        pair,
        lambda image, reference: lambda: lpdip.metrics.cpsnr(image, reference),
        {"scikit-image": skimage_psnr},
    ),
]
