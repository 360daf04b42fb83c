"""Time `restore(method=TVp(...))` beside pyproximal and deepinv, to the same objective.

Ours is the call that a user makes, which stops by its own test at the default `tol`. Each peer runs
its Chambolle–Pock solver in float32, and gets three things that a user would not have: the best of
several step sizes, an oracle that stops it at our objective, and the data term's proximal map in
closed form. For the blur that is a pair of cosine transforms.

    pip install pyproximal einops h5py natsort requests && pip install --no-deps deepinv
"""

import argparse
import importlib.util
import sys
import time
from unittest.mock import MagicMock

import numpy as np
import pylops
import pyproximal
import torch
from scipy import fft, ndimage
from skimage.data import camera

import lpdip
from bench import common
from lpdip_kernels.host import thread_count

SIGMA, BLUR, MISSING = 0.01, 1.6, 0.5
ALPHAS = {"deblurring": 0.2, "inpainting": 0.5}
MOVES = (0.0015, 0.003, 0.006, 0.012, 0.024, 0.048)  # the peers' τ, times the weight of TV
STRIDE, MOST_ITERATIONS = 4, 2000  # the oracle looks at every fourth iterate


class Problem:
    """Ours is `Σ (A x − y)² / σ + alpha TV(x)`, and the peers' is σ/2 times that."""

    def __init__(self, name, side):
        rng, self.alpha = np.random.default_rng(0), ALPHAS[name]
        clean = np.pad(camera()[:: max(1, 512 // side), :: max(1, 512 // side)], (0, side), "wrap")
        clean, self.weight = clean[:side, :side] / np.float32(255), self.alpha * SIGMA / 2
        noise = SIGMA * rng.standard_normal(clean.shape, np.float32)
        if name == "deblurring":
            self.operator = lpdip.operators.Blur.gaussian(BLUR)
            self.start = self.readings = self.operator.forward(clean) + noise
            # A symmetric blur with reflected edges is diagonal in the cosine transform.
            spike = fft.idctn(np.ones_like(clean), norm="ortho")
            self.gains = self.transform(self.operator.forward(spike))
            self.pull = self.gains * self.transform(self.readings)
        else:
            self.operator, missing = None, rng.random(clean.shape) < MISSING
            self.readings = np.where(missing, np.nan, clean + noise)
            self.gains, self.pull = np.float32(~missing), np.nan_to_num(self.readings)
            nearest = ndimage.distance_transform_edt(missing, None, False, True)
            self.start = self.readings[tuple(nearest)]

    def transform(self, x, way=fft.dctn):
        return way(x, norm="ortho", workers=thread_count()) if self.operator else x

    def proximal_map(self, tau):
        pull, shrink = tau * self.pull, 1 / (1 + tau * self.gains**2)
        return lambda x: self.transform((self.transform(x) + pull) * shrink, fft.idctn)

    def objective(self, x):
        misfit = (self.operator.forward(x) if self.operator else x) - self.readings
        return np.nansum(misfit**2, dtype=float) / SIGMA + self.alpha * lpdip.total_variation(x, 2)

    def ours(self, tol=None):
        method = lpdip.TVp(self.alpha, tol=tol)
        options = {"sigma": SIGMA, "keep_defects": True, "device": "cpu"}
        return lpdip.restore(self.readings, self.operator, method=method, **options)


def with_pyproximal(problem, tau):
    shape, prox = problem.start.shape, problem.proximal_map(tau)

    class Data(pyproximal.ProxOperator):
        def __call__(self, x):
            return 0.0

        def prox(self, x, _):
            return prox(x.reshape(shape)).ravel()

    gradient = pylops.Gradient(shape, kind="forward", dtype="float32")
    norm, start = pyproximal.L21(2, problem.weight), problem.start.ravel()
    solver = pyproximal.optimization.cls_primaldual.PrimalDual()
    state = solver.setup(Data(), norm, gradient, start, tau, 1 / (8 * tau), niter=MOST_ITERATIONS)
    while True:
        state = solver.step(*state)
        yield state[0].reshape(shape)


def with_deepinv(problem, tau):
    optim, prox = _deepinv().optim, problem.proximal_map(tau)

    class Data(optim.DataFidelity):
        def prox(self, x, *_, **__):
            return torch.from_numpy(prox(x[0, 0].numpy()))[None, None]

    tv, x = optim.TVPrior(), torch.from_numpy(problem.start)[None, None]
    steps = {"stepsize": tau, "stepsize_dual": 1 / (8 * tau), "beta": 1.0}
    settings = {"K": tv.nabla, "K_adjoint": tv.nabla_adjoint, "g_param": None, **steps}
    settings["lambda"] = problem.weight

    class Norm(optim.Prior):
        def prox_conjugate(self, dual, *_, **__):
            return tv.TVModel.prox_sigma_g_conj(dual, problem.weight)

    iteration = optim.optim_iterators.CPIteration(g_first=True, has_cost=False)
    state, terms = {"est": (x, x, 0 * tv.nabla(x))}, (Data(), Norm())
    while True:
        state = iteration(state, *terms, settings, None, None)
        yield state["est"][0][0, 0].numpy()


def _deepinv():
    """Its solvers need no torchvision, which does not import beside every build of PyTorch."""
    if "deepinv" not in sys.modules and not importlib.util.find_spec("torchvision"):
        parts = "utils datasets datasets.folder datasets.utils transforms transforms.functional"
        for name in ["torchvision", *(f"torchvision.{part}" for part in parts.split())]:
            sys.modules[name] = MagicMock()
    return importlib.import_module("deepinv")


def race(peer, problem, move, goal, most=MOST_ITERATIONS):
    """The iterations and the seconds that a peer takes to reach the objective `goal`."""
    iterates, seconds = peer(problem, move / problem.weight), 0.0
    next(iterates)  # its imports and its setting up are free
    for done in range(STRIDE, most, STRIDE):
        start = time.perf_counter()
        for _ in range(STRIDE):
            x = next(iterates)
        seconds += time.perf_counter() - start
        if problem.objective(x) <= goal:
            return done, seconds
    return most, np.inf


def rows(name, sides):
    move = None
    for side in sides:
        problem = Problem(name, side)
        goal, ours = problem.objective(problem.ours()), common.best_time(problem.ours, 3, False)
        if move is None:  # the two peers make the same iterates, so one search serves both
            most = MOST_ITERATIONS
            for each in sorted(MOVES, key=lambda value: abs(np.log(value / 0.008))):
                if (done := race(with_pyproximal, problem, each, goal, most)[0]) < most:
                    move, most = each, done
        peers = [race(peer, problem, move, goal) for peer in (with_pyproximal, with_deepinv)]
        times = [seconds for _, seconds in peers]
        milliseconds = (round(1000 * seconds) for seconds in (ours, *times))
        yield [name, f"{side}×{side}", *milliseconds, peers[0][0], move, min(times) / ours]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sides", nargs="*", type=int, default=[256, 1024])
    sides = parser.parse_args().sides
    header = "Problem", "Shape", "ms", "pyproximal", "deepinv", "Their iterations", "Move", "Ratio"
    print(common.table(header, [row for name in ALPHAS for row in rows(name, sides)], digits=3))
