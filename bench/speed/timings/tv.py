"""Total variation, TV_p denoising and demosaicing, and learning their parameters.

`denoise_tvp` runs until it has proved its `tol`. A peer proves nothing: it is given the fewest
iterations that bring it as near to the exact minimiser as ours truly is, counted beforehand on the
small input. scikit-image's Chambolle would need thousands, and is stopped at 100, still several
times further away, so those leads are lower bounds; tv_speed.py runs it to equal error. Its split
Bregman solver is left out, as it settles 0.01 from this minimiser. No peer has a p but 1 and 2, so
the others are set beside our own p = 2, as is a large alpha beside the usual one.

The peers that choose parameters choose only alpha, at p = 2. Beside `learn_tvp`, which reports the
error of the minimiser, Chambolle again has 100 iterations. With no alpha the job is only a good
image, so it stops at its own default, several times sooner.
"""

import functools

import numpy as np

import lpdip
from bench.peers.tv import chambolle, fewest_iterations, proximal, rms
from bench.speed.timings.case import Case, noisy, photograph

SIGMA, ALPHA, STRONG = 0.07, 0.11, 1.3
MOST_ITERATIONS = 100
IMAGES = (93, 131), (353, 439), (1117, 1387)
COLOUR = (53, 77, 3), (203, 253, 3), (641, 801, 3)
VOLUMES = (17, 23, 31), (37, 61, 67), (79, 131, 146)
LINES = (12_183,), (500_009,), (5_000_090,)
WIDE = (3, 4061), (3, 51_001), (3, 510_010)
CROPS = (93, 131), (223, 307), (705, 971)


def scene(shape):
    """Rows of a photograph end to end, its green channel, or a pan across that."""
    if len(shape) == 1 or shape[0] <= 3:
        return np.resize(scene(IMAGES[1]), shape)
    if len(shape) == 2:
        return photograph(shape)[..., 1].copy()
    if shape[2] == 3:
        return photograph(shape[:2])
    plane = scene((shape[1], shape[2] + shape[0]))
    return np.stack([plane[:, z // 2 :][:, : shape[2]] for z in range(shape[0])])


def image(shape, dtype=np.float32):
    values = noisy(scene(shape), SIGMA)
    return ((255 * values).clip(0, 255).round() if dtype == np.uint8 else values).astype(dtype)


def pair(shape):
    return image(shape), scene(shape)


def denoising(name, sizes=IMAGES, dtype=np.float32, alpha=ALPHA, p=2, tol=None, **options):
    """Beside scikit-image at p = 2 and prox_tv at p = 1, which both take `options`."""
    peer, solver = ("prox_tv", proximal) if p == 1 else ("scikit-image", chambolle)
    ours = functools.partial(lpdip.denoise_tvp, alpha=alpha, p=p, **options)
    theirs = functools.partial(solver, alpha=alpha, p=p, **options)

    @functools.cache
    def iterations():
        small = image(sizes[0], dtype)
        u, info = ours(small, tol=tol, full_output=True)
        exact = ours(small.astype(float), tol=info.tol / 10)
        error = rms(u - exact)
        return fewest_iterations(
            lambda n: theirs(small, iterations=n), exact, error, MOST_ITERATIONS
        )

    return Case(
        f"denoise_tvp, {name}",
        lambda shape: (image(shape, dtype), iterations()),
        lambda values, _: lambda: ours(values, tol=tol),
        {peer: lambda values, count: lambda: theirs(values, iterations=count)},
        sizes=sizes,
    )


def unrivalled(name, **options):
    return Case(
        f"denoise_tvp, {name}",
        lambda shape: (image(shape),),
        lambda values: lambda: lpdip.denoise_tvp(values, **{"alpha": ALPHA} | options),
        limit=("our p = 2", lambda values: lambda: lpdip.denoise_tvp(values, ALPHA)),
        sizes=IMAGES,
    )


def numpy_variation(u):
    def variation():
        down, across = np.diff(u, axis=0, append=u[-1:]), np.diff(u, axis=1, append=u[:, -1:])
        return np.sqrt(down**2 + across**2).sum(dtype=float)

    return variation


def taut_string(signal):
    """Exact, as ours is. No other method of prox_tv, nor the package condat-tv, is quicker."""
    import prox_tv

    return lambda: prox_tv.tv1_1d(signal, ALPHA / 2, method="condat")


def calibrated(values, _=None, **options):
    from skimage.restoration import calibrate_denoiser, denoise_tv_chambolle

    grid = {"weight": np.geomspace(0.01, 0.3, 20)} | {key: [x] for key, x in options.items()}
    return lambda: calibrate_denoiser(values, denoise_tv_chambolle, grid, extra_output=True)[1]


def calibrated_and_denoised(values):
    from skimage.restoration import denoise_tv_chambolle

    def denoise():
        tried, losses = calibrated(values)()
        return denoise_tv_chambolle(values, **tried[np.argmin(losses)])

    return denoise


def brent(values, clean):
    from scipy.optimize import minimize_scalar

    def error(log_alpha):
        return rms(chambolle(values, np.exp(log_alpha), 2, MOST_ITERATIONS) - clean)

    return lambda: minimize_scalar(error, bounds=np.log([0.002, 2]), options={"xatol": 0.01})


def learning(**options):
    return lambda values, clean: lambda: lpdip.learn_tvp(values, clean, **options)


def menon_then_chambolle(raw):
    from colour_demosaicing import demosaicing_CFA_Bayer_Menon2007 as menon
    from skimage.restoration import denoise_tv_chambolle

    return lambda: denoise_tv_chambolle(menon(raw, "RGGB").astype("f4"), SIGMA, channel_axis=-1)


CASES = [
    Case(
        "total_variation",
        lambda shape: (image(shape),),
        lambda u: lambda: lpdip.total_variation(u, 2),
        {"NumPy": numpy_variation},
    ),
    Case(
        "denoise_tvp, 1-D",
        lambda shape: (image(shape, np.float64),),
        lambda signal: lambda: lpdip.denoise_tvp(signal, ALPHA),
        {"prox_tv": taut_string},
        sizes=LINES,
    ),
    denoising("p = 2"),
    denoising("p = 1", p=1),
    unrivalled("p = ∞", p=np.inf),
    unrivalled("p = 1.7", p=1.7),
    unrivalled("large alpha", alpha=STRONG),
    denoising("large alpha, p = 1", alpha=STRONG, p=1),
    denoising("tol = 1e-5, p = 1", p=1, tol=1e-5),
    denoising("spacing and skew, p = 1", p=1, spacing=(2.5, 1), skew=(0.7, 1.3)),
    denoising("float64", dtype=np.float64),
    denoising("uint8 colour", COLOUR, np.uint8, 255 * ALPHA, channel_axis=-1),
    denoising("3-D", VOLUMES),
    denoising("three rows", WIDE),
    Case(
        "denoise_tvp, no alpha",
        lambda shape: (image(shape),),
        lambda values: lambda: lpdip.denoise_tvp(values),
        {"calibrate_denoiser": calibrated_and_denoised},
        sizes=IMAGES,
    ),
    Case("learn_tvp, p = 2", pair, learning(p=2), {"SciPy, scikit-image": brent}, sizes=CROPS),
    Case("learn_tvp", pair, learning(), limit=("our p = 2", learning(p=2)), sizes=CROPS),
    Case(
        "learn_tvp, no clean image, p = 2",
        lambda shape: (image(shape), None),
        learning(p=2, rng=0),
        {"calibrate_denoiser": functools.partial(calibrated, eps=0, max_num_iter=MOST_ITERATIONS)},
        sizes=CROPS,
    ),
    Case(
        "learn_tvp, epsilon = 0.003",
        pair,
        learning(epsilon=0.003),
        limit=("our search", learning()),
        sizes=((47, 59), (89, 101), (281, 320)),
    ),
    Case(
        "demosaic, tvp",
        lambda shape: (lpdip.mosaic(photograph(shape), "RGGB", SIGMA, rng=0),),
        lambda raw: lambda: lpdip.demosaic(raw, "RGGB", "tvp", SIGMA),
        {"Menon, Chambolle": menon_then_chambolle},
        sizes=IMAGES,
    ),
]
