"""How good and how quick learning is, on centre crops of Kodak. It resumes where it stopped.

The default search, with and without the clean image, is set beside a dense grid, and the
certificate beside the grid that the paper's Theorem 3.3 needs for the same epsilon.
"""

import functools
import math

import numpy as np

import lpdip
from bench import common
from bench.quality import learn_pairs
from lpdip.tv.learning.grid import Ground
from lpdip.tv.learning.training_set import TrainingSet
from lpdip.tv.rof.solver import solve
from lpdip_kernels import open_kernels


def dense_grid(pair, sigma, device):
    """The best of 11 values of p, with alpha in half octaves and then in steps of 4%."""
    with np.errstate(divide="ignore"):
        orders = 1 / np.linspace(0, 1, 11)
    with open_kernels(device) as kernels:
        noisy, clean = (kernels.asarray(x[None] - pair[0].mean(), np.float32) for x in pair)

        def best_alphas(alphas, tol):
            p = np.repeat(orders, alphas.shape[1])
            u = solve(kernels, noisy, alphas.ravel(), p, tol, source=0).u
            errors = kernels.to_host(((u - clean) ** 2).mean(axis=(1, 2))).reshape(alphas.shape)
            return alphas[range(len(orders)), errors.argmin(axis=1)], errors.min(axis=1)

        coarse, _ = best_alphas(np.tile(sigma * 2 ** np.arange(-3, 4, 0.5), (11, 1)), sigma / 50)
        fine, errors = best_alphas(np.outer(coarse, 1.04 ** np.arange(-7, 8)), sigma / 200)
    return fine[errors.argmin()], orders[errors.argmin()]


def compare(pair, sigma, device):
    score = functools.partial(learn_pairs.error_at, pair, device=device, tol=sigma / 500)
    row = {"grid": score(*dense_grid(pair, sigma, device))}
    for name, clean in (("clean", pair[1]), ("alone", None)):
        learn = functools.partial(lpdip.learn_tvp, pair[0], clean, rng=0, device=device)
        fit, seconds = common.timed(learn)
        loss = 20 * math.log10(score(fit.alpha, fit.p) / row["grid"])
        row[name] = [loss, fit.solves, seconds]
    return row


def certify(pair, epsilon, device):
    fit, seconds = common.timed(lambda: lpdip.learn_tvp(*pair, epsilon=epsilon, device=device))
    spacing = 1 / np.array(pair[0].shape)  # the paper's unit square
    ground = Ground.of(TrainingSet.of(open_kernels("cpu"), [pair[0][None]], [], spacing), None)
    level = ground.level_for(epsilon)
    return [fit.error, fit.lower_bound, fit.solves, seconds, float(level), ground.size(level)]


def main():
    options = learn_pairs.parser(__doc__, "learn_search")
    options.add_argument("--subset", default="kodak")
    options.add_argument("--count", type=int, help="images (default: all)")
    options.add_argument("--crop", type=int, default=128)
    options.add_argument("--sigma", type=float, default=0.1)
    options.add_argument("--epsilon", type=float, default=0.002)
    options.add_argument("--only", choices=["search", "certificate"])
    arguments = options.parse_args()
    store, sigma, device = learn_pairs.store(arguments), arguments.sigma, arguments.device
    found = common.photographs(arguments.data, arguments.subset, arguments.count, arguments.crop)
    pairs = {name: learn_pairs.noisy_pair(name, image, sigma) for name, image in found.items()}
    lpdip.learn_tvp(*next(iter(pairs.values())), epsilon=sigma / 4, device=device)  # compile

    def results(job, setting):
        key = f"{job.__name__} {arguments.subset} {arguments.crop} {sigma} {setting}"
        return {
            name: store.get(f"{key} {name}", functools.partial(job, pair, setting, device))
            for name, pair in pairs.items()
        }

    print(f"{len(pairs)} crops of {arguments.crop}×{arguments.crop}, noise {sigma}\n")
    if arguments.only != "certificate":
        found, rows = results(compare, sigma).values(), []
        for name, label, goal in (("clean", "with clean", 0.01), ("alone", "without", 0.2)):
            loss, solves, seconds = np.array([row[name] for row in found]).T
            within = f"{np.sum(loss <= goal)} within {goal} dB"
            rows.append(
                [label, loss.mean(), loss.max(), within, int(max(solves)), np.median(seconds)]
            )
        header = ["Search", "Mean loss, dB", "Worst", "Images", "Most solves", "Median seconds"]
        print(common.table(header, rows, digits=4), end="\n\n")
    if arguments.only != "search":
        rows = [
            [name, error, bound, solves, f"{seconds:.1f}", f"{level:.1e}", f"{size:.1e}"]
            for name, (error, bound, solves, seconds, level, size) in results(
                certify, arguments.epsilon
            ).items()
        ]
        header = ["Image", "Error", "Lower bound", "Solves", "Seconds", "Paper's l", "Its points"]
        print(common.table(header, rows, digits=5))


if __name__ == "__main__":
    main()
