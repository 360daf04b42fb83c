"""Other libraries' versions of `lpdip.metrics`. Run it to see how far their values are from ours.

Every peer is set to the same definition. OpenCV's core has no SSIM, so that peer is its Gaussian
filter with NumPy, which is over three times as fast as scikit-image's. piq gets ready tensors.
"""

import functools
import importlib.util
import sys

import numpy as np

import lpdip
from bench.speed.race import Case, noisy, photograph


def pair(dtype, shape):
    clean = photograph(shape)
    images = noisy(clean).clip(0, 1), clean
    peak = np.iinfo(dtype).max if np.issubdtype(dtype, np.integer) else 1
    return *((peak * image).astype(dtype) for image in images), peak


def ours(name, *arguments):
    return functools.partial(getattr(lpdip.metrics, name), *arguments)


def opencv_cpsnr(image, reference, peak):
    import cv2

    return lambda: cv2.PSNR(image, reference, peak)


def opencv_psnr(image, reference, peak):
    import cv2

    def score():
        mean, deviation = cv2.meanStdDev(cv2.absdiff(image, reference))
        return 20 * np.log10(peak / np.hypot(mean, deviation)).ravel()

    return score


def skimage_cpsnr(image, reference, peak):
    from skimage.metrics import peak_signal_noise_ratio

    return lambda: peak_signal_noise_ratio(reference, image, data_range=peak)


def opencv_ssim(image, reference, peak):
    import cv2

    def blur(values):
        return cv2.GaussianBlur(values, (11, 11), 1.5)[5:-5, 5:-5]

    def score():
        dtype = np.result_type(image, np.float32)
        x, y = image.astype(dtype, copy=False), reference.astype(dtype, copy=False)
        mean_x, mean_y = blur(x), blur(y)
        product, squares = 2 * mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
        low, high = (0.01 * peak) ** 2, (0.03 * peak) ** 2
        above = (product + low) * (2 * blur(x * y) - product + high)
        return (above / ((squares + low) * (blur(x * x + y * y) - squares + high))).mean()

    return score


def piq_fsim(chromatic, image, reference, peak):
    import torch

    # piq's own __init__ is not run: it needs torchvision, which FSIM does not.
    if "piq" not in sys.modules:
        sys.modules["piq"] = importlib.util.module_from_spec(importlib.util.find_spec("piq"))
    from piq.fsim import fsim

    planes = (np.moveaxis(each, -1, 0)[None] for each in (image, reference))
    tensors = [torch.from_numpy(np.ascontiguousarray(each, np.float32)) for each in planes]
    return lambda: fsim(*tensors, data_range=peak, chromatic=chromatic)


CASES = [
    Case(f"{name}, {dtype}", functools.partial(pair, dtype), functools.partial(ours, name), peers)
    for name, dtype, peers in (
        ("cpsnr", "uint8", {"OpenCV": opencv_cpsnr}),
        ("cpsnr", "float32", {"OpenCV": opencv_cpsnr, "scikit-image": skimage_cpsnr}),
        ("cpsnr", "float64", {"OpenCV": opencv_cpsnr}),
        ("psnr", "uint16", {"OpenCV": opencv_psnr}),
        ("ssim", "uint8", {"OpenCV": opencv_ssim}),
        ("ssim", "float32", {"OpenCV": opencv_ssim}),
        ("ssim", "float64", {"OpenCV": opencv_ssim}),
        ("fsim", "uint8", {"piq": functools.partial(piq_fsim, False)}),
        ("fsimc", "float32", {"piq": functools.partial(piq_fsim, True)}),
    )
]

if __name__ == "__main__":
    for case in CASES:
        inputs = case.inputs((617, 811))
        for name, peer in case.peers.items():
            distance = np.abs(np.asarray(peer(*inputs)()) - case.ours(*inputs)()).max()
            print(f"{case.name:16}{name:14}{distance:.0e}")
