"""Figures 1 to 3 and Tables 1 and 2 of Liu and Schönlieb, with our figures beside theirs.

Their images and noise level are not published. Centre crops of three photographs stand in, in
their units (the unit square), so only Figure 1 can agree in number. It resumes where it stopped,
and draws the figures in the results folder.
"""

import dataclasses
import functools
import itertools
import math
import warnings

import numpy as np
from matplotlib.figure import Figure

import lpdip
from bench import common
from bench.quality import learn_pairs
from lpdip.tv import Fit, Grid
from lpdip.tv.learning.grid import Ground
from lpdip.tv.learning.training_set import TrainingSet
from lpdip_kernels import open_kernels

KODAK = ("kodim23", "kodim01", "kodim08")  # parrots, a brick wall, houses
ROLES = ("Figure 2", "Figure 3, row 1", "Figure 3, row 2")
FIGURE_2 = (264.5255, 98.4627, 0.0488, 2.6622)  # TV_1 of the noisy and clean images, alpha, p
TABLE_1 = [  # epsilon, l, numerical error, alpha, p
    (0.2, 37, 0.1018, 0.04, 2.26),
    (0.1, 472, 0.0217, 0.042, 2.263),
    (0.05, 7319, 0.0153, 0.0488, 2.2622),
]
TABLE_2 = [  # p, then TV_p of the noisy, clean and denoised images
    (2.6622, 29.7651, 14.6654, 11.0291),
    (1.0197, 142.0373, 98.4627, 108.0941),
    (1.1359, 102.3078, 48.7725, 33.9762),
]


class Example:
    """One pair on the unit square, whose fits are stored."""

    def __init__(self, name, image, arguments, store):
        self.name, self.device, self.store = name, arguments.device, store
        self.pair = learn_pairs.noisy_pair(name, image, arguments.sigma)
        self.spacing = 1 / arguments.crop
        self.key = f"{name} {arguments.crop} {arguments.sigma}"

    def fit(self, **options):
        def learn():
            fit = lpdip.learn_tvp(*self.pair, spacing=self.spacing, device=self.device, **options)
            return dataclasses.asdict(fit)

        fields = self.store.get(f"{self.key} {options}", learn)
        return Fit(**fields | {"trials": np.array(fields["trials"])})

    def denoised(self, fit):
        return lpdip.denoise_tvp(self.pair[0], fit.alpha, fit.p, self.spacing, device=self.device)

    def error(self, alpha, p):
        tol = max(2e-4, alpha / self.spacing / 2000)  # a huge alpha is slow, and far from the best
        measure = functools.partial(
            learn_pairs.error_at, self.pair, alpha, p, self.device, tol, spacing=self.spacing
        )
        return self.store.get(f"{self.key} error {alpha} {p}", measure)


def show(title, header, rows, digits=4):
    print(f"{title}\n\n{common.table(header, rows, digits)}\n")


def draw_images(axes, images):
    for ax, (title, image) in zip(axes, images.items(), strict=False):
        ax.imshow(image, cmap="gray", vmin=0, vmax=1)
        ax.set(title=title, xticks=[], yticks=[])


def figure_1(path, device):
    noisy, clean = np.array([-10.0, 2, 98, 110]), np.array([0.0, 20, 80, 100])
    options = {"spacing": 1 / 4, "device": device}
    alphas = np.arange(0, 24.1, 0.25)
    errors = np.array([learn_pairs.error_at((noisy, clean), x, 2, **options) ** 2 for x in alphas])
    turns = 1 + np.flatnonzero(np.diff(np.sign(np.diff(errors))))
    # The paper's alpha is a quarter of the alpha in its own objective.
    names = {
        "local minimum": "1.25",
        "local maximum": "1.5",
        "global minimum": "2.5, miscalculated",
    }
    rows = [
        [name, published, alphas[turn] / 4, alphas[turn], errors[turn]]
        for (name, published), turn in zip(names.items(), turns, strict=True)
    ]
    header = ["", "Published α", "Ours, on its scale", "Our α", "Squared error"]
    show("Figure 1: the error is not quasi-convex", header, rows, 2)
    found = (lpdip.learn_tvp(noisy, clean, search=x, **options).alpha for x in ("adaptive", Grid()))
    print("The adaptive search returns α = {:.3f}, and the grid α = {:.3f}.\n".format(*found))

    figure = Figure((10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for values, colour, label in ((clean, "blue", "clean"), (noisy, "red", "noisy")):
        left.stairs(values, np.linspace(0, 1, 5), baseline=None, color=colour, label=label)
    left.legend()
    right.plot(alphas, errors, "-o", markevery=turns.tolist())
    right.set(xlabel="α", ylabel="mean squared error")
    figure.savefig(path)


def figure_2(path, example, fit):
    figure = Figure((18, 4), layout="constrained")
    axes = figure.subplots(1, 4, width_ratios=(1, 1, 1, 1.5))
    noisy, clean = example.pair
    draw_images(axes, {"clean": clean, "noisy": noisy, "scheme T": example.denoised(fit)})
    fit.plot(path, axes[3])
    ours = [lpdip.total_variation(image, 1, example.spacing) / image.size for image in example.pair]
    rows = [["published", *FIGURE_2], [example.name, *ours, fit.alpha, fit.p]]
    show("Figure 2", ["Image", "TV_1 noisy", "TV_1 clean", "Best α", "Best p"], rows)


def figure_3(path, examples):
    figure = Figure((14, 7.4), layout="constrained")
    for axes, example in zip(figure.subplots(2, 4), examples, strict=True):
        images = {"clean": example.pair[1], "noisy": example.pair[0]}
        for scheme, fit in (("B", example.fit(p=2)), ("T", example.fit())):
            title = f"scheme {scheme}, p = {fit.p:.3g}: {learn_pairs.psnr(fit.error):.2f} dB"
            images[title] = example.denoised(fit)
        draw_images(axes, images)
    figure.savefig(path)


def neighbours(x, level):
    """The nearest fractions below and above `x` with denominators up to `level`."""
    denominators = np.arange(1, level + 1)
    below, above = (whole(x * denominators) / denominators for whole in (np.floor, np.ceil))
    return float(below.max()), float(above.min())


def table_1(example, fit):
    """At each published l, the best of the ground's four points around the certified optimum."""
    spacing = np.full(2, example.spacing)
    images = TrainingSet.of(open_kernels("cpu"), [example.pair[0][None]], [], spacing)
    ground, rows = Ground.of(images, None), []
    for epsilon, level, excess, alpha, p in TABLE_1:
        alphas, inverses = (neighbours(x, level) for x in (fit.alpha, 1 / fit.p))
        points = itertools.product(alphas, (1 / x if x else math.inf for x in inverses))
        error, best = min((example.error(*point), point) for point in points)
        ours = ground.level_for(epsilon)
        levels = [level, f"{ours:.2g}", f"{ground.size(ours):.1e}"]
        optima = [f"({alpha}, {p})", f"({best[0]:.5f}, {best[1]:.3f})"]
        rows.append([str(epsilon), *levels, excess, error - fit.error, *optima])
    header = ["ε", "Published l", "Our l", "Points at our l", "Published excess error"]
    header += ["Ours, at their l", "Published (α, p)", "Ours, at their l"]
    title = f"Table 1: {example.name}, α_U ≤ {ground.highest:.3f}, TV_1 = {ground.variation:.1f}"
    show(title, header, rows)
    print(
        f"Branch and bound: α = {fit.alpha:.5f} and p = {fit.p:.3f} give {fit.error:.5f}, and"
        f" nothing gives less than {fit.lower_bound:.5f}, in {fit.solves} solves.\n"
    )


def table_2(examples):
    rows = []
    for role, published, example in zip(ROLES, TABLE_2, examples, strict=True):
        fit = example.fit()
        variations = [
            lpdip.total_variation(image, fit.p, example.spacing) / image.size
            for image in (*example.pair, example.denoised(fit))
        ]
        gain = 20 * math.log10(example.fit(p=2).error / fit.error)
        rows += [
            [role, "published", *published, published[3] / published[2], None],
            ["", example.name, fit.p, *variations, variations[2] / variations[1], gain],
        ]
    header = ["", "Image", "Best p", "TV_p noisy", "TV_p clean", "TV_p denoised"]
    header += ["Denoised / clean", "T over B, dB"]
    show(
        "Table 2, with the best p of Figures 2 and 3, and the claims (4.5) and (4.4)",
        header,
        rows,
        3,
    )


def main():
    options = learn_pairs.parser(__doc__, "learn_paper")
    options.add_argument("--crop", type=int, default=256)
    options.add_argument("--sigma", type=float, default=0.1)
    options.add_argument("--epsilon", type=float, default=0.002, help="for Figure 2's certificate")
    arguments = options.parse_args()
    warnings.filterwarnings("ignore", "condition")
    store, folder = learn_pairs.store(arguments), arguments.results
    found = common.photographs(arguments.data, "kodak", crop=arguments.crop)
    names = KODAK if arguments.data else list(found)[:3]
    examples = [Example(name, found[name], arguments, store) for name in names]
    folder.mkdir(parents=True, exist_ok=True)

    print(f"Crops of {arguments.crop}×{arguments.crop}, noise {arguments.sigma}\n")
    figure_1(folder / "figure1.png", arguments.device)
    certified = examples[0].fit(epsilon=arguments.epsilon)
    figure_2(folder / "figure2.png", examples[0], certified)
    table_1(examples[0], certified)
    figure_3(folder / "figure3.png", examples[1:])
    table_2(examples)
    print(f"The figures are in {folder}.")


if __name__ == "__main__":
    main()
