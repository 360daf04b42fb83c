"""The sections of gpu.py that time TV_p."""

import time

import numpy as np

import lpdip
from bench import common
from bench.gpu.tools import carrying_on
from lpdip_kernels import open_kernels
from lpdip_kernels.tv.contract import Schedule, TVBatch

ALPHA, TOL = 0.15, 1e-3  # near the best alpha for noise of 0.1, and about the default tol
ORDERS = (2, 1, np.inf, 1.5)


def warm_tv(setting):
    """Compile the TV_p kernels ahead of the timings."""
    _, noisy = setting.noisy_grey((16, 16))

    def solves():
        for dtype in (np.float32, np.float64):
            for p in (2, 1.5):
                lpdip.denoise_tvp(noisy.astype(dtype), 4 * ALPHA, p, device="cuda", tol=1e-2)

    yield {"seconds": common.timed(solves)[1]}


def bandwidth(setting):
    """A TV_p iteration at 4096×4096, which must read four arrays and write three, beside a copy."""
    kernels, shape = open_kernels("cuda"), setting.size((4096, 4096), (16, 16))
    xp, iterations = kernels.xp, setting.size(40, 2)
    source = xp.arange(16 * shape[0] * shape[1], dtype=np.float32)
    copy = xp.empty_like(source)

    def copies():
        for _ in range(10):
            xp.copyto(copy, source)

    peak = 20 * source.nbytes / setting.seconds(copies)
    yield {"work": "copy", "µs": 2e6 * source.nbytes / peak, "GB/s": 1e-9 * peak, "% of copy": 100}
    noisy = kernels.asarray(setting.noisy_grey(shape)[1][None])
    for p in ORDERS:
        batch = TVBatch(
            noisy,
            source=kernels.asarray([0], np.int64),
            p=np.array([p], float),
            weights=kernels.asarray([[ALPHA / 2] * 2], np.float32),
            schedules=kernels.asarray([Schedule(2, 0, 0.5 / ALPHA**2, 1.5)], np.float32),
            u=noisy.copy(),
            dual=xp.zeros((1, 2, *shape), np.float32),
        )
        seconds = setting.seconds(kernels.tv.iterate(batch, iterations)) / iterations
        rate = 7 * noisy.nbytes / seconds
        yield {
            "work": f"p = {p}",
            "µs": 1e6 * seconds,
            "GB/s": 1e-9 * rate,
            "% of copy": 100 * rate / peak,
        }


def _chambolle(xp, image, weight):
    """The iterates of Chambolle's projection of 2004, in array operations."""
    down, across = xp.zeros_like(image), xp.zeros_like(image)
    slope_down, slope_across = xp.zeros_like(image), xp.zeros_like(image)
    while True:
        u = image - down - across
        u[1:] += down[:-1]
        u[:, 1:] += across[:, :-1]
        yield u
        xp.subtract(u[1:], u[:-1], out=slope_down[:-1])
        xp.subtract(u[:, 1:], u[:, :-1], out=slope_across[:, :-1])
        shrink = 1 + (0.25 / weight) * xp.hypot(slope_down, slope_across)
        down, across = (down - 0.25 * slope_down) / shrink, (across - 0.25 * slope_across) / shrink


def solve(setting):
    """denoise_tvp, which proves its tol, beside Chambolle in plain CuPy, stopped by an oracle."""
    for side in setting.size((4096, 512), (16,)):
        yield from carrying_on(f"{side}×{side}", _solves(setting, side))


def _solves(setting, side):
    xp = open_kernels("cuda").xp
    noisy = xp.asarray(setting.noisy_grey((side, side))[1])

    def ours(p, tol=TOL):
        return lpdip.denoise_tvp(noisy, ALPHA, p, tol=tol, full_output=True)

    exact, _ = ours(2, TOL / 20)

    def error(u):
        return float(xp.sqrt(xp.mean((u - exact) ** 2, dtype=np.float64)))

    def row(name, seconds, iterations, distance=None):
        return {
            "side": side,
            "solver": name,
            "ms": 1e3 * seconds,
            "iterations": int(iterations),
            "RMS error": distance,
        }

    for p in ORDERS:
        u, info = ours(p)
        seconds = setting.seconds(lambda p=p: ours(p), 3)
        yield row(f"lpdip, p = {p}", seconds, info.iterations, error(u) if p == 2 else None)

    for name, goal in (("tol", TOL), ("our error", error(ours(2)[0]))):
        give_up = time.monotonic() + 4
        steps = enumerate(_chambolle(xp, noisy, ALPHA / 2))
        count, u = next((k, u) for k, u in steps if error(u) <= goal or time.monotonic() > give_up)

        def run(count=count):
            list(zip(range(count), map(len, _chambolle(xp, noisy, ALPHA / 2)), strict=False))

        yield row(f"Chambolle to {name}", setting.seconds(run, 1), count, error(u))


def learn(setting):
    """learn_tvp on a grey photograph with noise of 0.1."""

    def rows(shape, name, options):
        clean, noisy = setting.noisy_grey(shape)
        given = None if name == "no clean image" else clean
        fit, seconds = common.timed(lambda: lpdip.learn_tvp(noisy, given, device="cuda", **options))
        found = {key: getattr(fit, key) for key in ("solves", "alpha", "p", "error")}
        yield {"shape": shape, "search": name, "s": seconds, **found}

    small, large = setting.size(((128, 128), (512, 768)), ((8, 8), (8, 8)))
    for shape, name, options in [
        (small, "first call", {}),
        (small, "adaptive", {}),
        (large, "adaptive", {}),
        (large, "no clean image", {"rng": 0}),
        (small, "proved", {"epsilon": setting.size(5e-3, 5e-2)}),
    ]:
        yield from carrying_on(name, rows(shape, name, options))
