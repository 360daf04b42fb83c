"""Other TV denoisers, on lpdip's objective and run for a given number of iterations."""

import math
import os

import numpy as np


def chambolle(image, alpha, p, iterations, channel_axis=None):
    """For p = 2. Integers keep their units, which scikit-image would scale to 1."""
    from skimage.restoration import denoise_tv_chambolle

    floats = image if image.dtype.kind == "f" else image.astype(np.float32)
    options = {"eps": 0, "max_num_iter": iterations, "channel_axis": channel_axis}
    return denoise_tv_chambolle(floats, alpha / 2, **options)


def proximal(image, alpha, p, iterations, spacing=1.0, skew=1.0):
    """For p = 1, on every core. Douglas–Rachford is the quickest of prox_tv's six methods."""
    import prox_tv

    weights = (alpha / 2 * np.ones(image.ndim) * skew / spacing).tolist()
    options = {"n_threads": len(os.sched_getaffinity(0)), "max_iters": iterations}
    if image.ndim == 2 and weights[0] == weights[1]:
        return prox_tv.tv1_2d(image, weights[0], **options)
    axes = list(range(1, image.ndim + 1))
    return prox_tv.tvgen(image.astype(float), weights, axes, [1] * image.ndim, **options)


def rms(values):
    return math.sqrt(np.mean(np.square(values, dtype=float)))


def fewest_iterations(solve, exact, error, most=math.inf):
    """Those with which `solve` comes within `error` of `exact`, to a twentieth; or else `most`."""
    too_few, enough, trial = 0, most, 8
    while enough - too_few > max(1, too_few / 20):
        excess = rms(solve(trial) - exact) / error
        too_few, enough = (trial, enough) if excess > 1 else (too_few, trial)
        aim = trial * excess**0.7 * (1.02 if excess > 1 else 0.98)
        trial = min(max(round(aim), too_few + 1), enough - 1)
    return enough
