"""Filter arrays, `mosaic` and `estimate_noise`.

No peer does the whole job of `estimate_noise`. scikit-image's wavelet estimate, on each plane of
the tile, finds no shot noise and has several times the error (bench/quality/noise.py).
It cannot take a random array, whose limit is reading the mosaic once.
"""

import functools

import numpy as np

import lpdip
from bench.speed.timings.case import SHAPES, Case, copying, photograph

SIGMA, GAIN = 0.03, 0.004
# The second is the size of a Kodak photograph, below which the whole mosaic is measured.
ESTIMATED = (SHAPES[0], (509, 771), (1609, 2439))


def shuffling(shape):
    tile, rng = np.zeros(shape, np.uint8).ravel(), np.random.default_rng(0)
    return lambda: rng.shuffle(tile)


def responses(shape):
    return (lpdip.CFA.random(shape, rng=0).weights(shape),)


def colour_masks(shape):
    from colour_demosaicing import masks_CFA_Bayer

    return lambda: np.stack(masks_CFA_Bayer(shape, "GRBG"), axis=-1, dtype=np.float32)


def our_mosaic(sigma, gain, rgb):
    noise = lpdip.Noise(sigma, gain)
    return lambda: lpdip.mosaic(rgb, "GRBG", noise, rng=0)


def colour_mosaic(sigma, gain, rgb):
    from colour_demosaicing import mosaicing_CFA_Bayer

    def simulate():
        rng, raw = np.random.default_rng(0), mosaicing_CFA_Bayer(rgb, "GRBG")
        raw = gain * rng.poisson(raw / gain) if gain else raw
        return raw + sigma * rng.standard_normal(raw.shape, np.float32) if sigma else raw

    return simulate


def mosaic_case(name, dtype, *noise):
    return Case(
        f"mosaic, {name}",
        lambda shape: (photograph(shape, dtype),),
        functools.partial(our_mosaic, *noise),
        {"colour-demosaicing": functools.partial(colour_mosaic, *noise)},
    )


def readings(name, shape):
    cfa = lpdip.CFA.random(shape, rng=0) if name == "random" else lpdip.CFA(name)
    return lpdip.mosaic(photograph(shape), cfa, lpdip.Noise(SIGMA, GAIN), rng=0), cfa


def wavelet_estimate(raw, cfa):
    from skimage.restoration import estimate_sigma

    down, across = cfa.tile.shape
    return lambda: [estimate_sigma(raw[y::down, x::across]) for y, x in np.ndindex(down, across)]


def estimate_case(name, **rival):
    return Case(
        f"estimate_noise, {name}",
        functools.partial(readings, name),
        lambda raw, cfa: functools.partial(lpdip.estimate_noise, raw, cfa),
        sizes=ESTIMATED,
        threaded=False,
        **rival,
    )


CASES = [
    Case(
        "CFA(responses)",
        responses,
        lambda weights: functools.partial(lpdip.CFA, weights),
        limit=("a copy", copying),
    ),
    Case(
        "CFA.random",
        lambda shape: (shape,),
        lambda shape: functools.partial(lpdip.CFA.random, shape, rng=0),
        limit=("NumPy's shuffle", shuffling),
        threaded=False,
    ),
    Case(
        "CFA(name).weights",
        lambda shape: (shape,),
        lambda shape: lambda: lpdip.CFA("GRBG").weights(shape),
        {"colour-demosaicing": colour_masks},
        threaded=False,
    ),
    mosaic_case("uint8, no noise", np.uint8, 0, 0),
    mosaic_case("read noise", np.float32, SIGMA, 0),
    mosaic_case("float64, shot noise", np.float64, SIGMA, GAIN),
    estimate_case("RGGB", peers={"scikit-image": wavelet_estimate}),
    estimate_case("xtrans", peers={"scikit-image": wavelet_estimate}),
    estimate_case("random", limit=("a copy", copying)),
]
