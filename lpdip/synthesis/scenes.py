"""Recipes for training patches: which part of which photograph, changed how, under what noise."""

from collections.abc import Sequence

import numpy as np

from lpdip.synthesis.draws import log_uniform, sometimes
from lpdip.synthesis.plain import PlainImages
from lpdip.synthesis.recipes import RECIPE, paint
from lpdip.synthesis.sensors import Sensors, turns
from lpdip.synthesis.sources import add_sources

CELL = 32  # patches are drawn by the detail in squares of this side
EIGHT_BIT_TOLERANCE = 0.005
LINEAR = 0.2  # This fraction of the patches is linear in light, as raw data are.
# The fractions of the mosaics, and of the plain images, that show each subject.
SUBJECTS = {
    "photograph": (0.775, 0.7),
    "edges": (0.03, 0.025),
    "stripes": (0.045, 0.035),
    "grids": (0.015, 0.01),
    "stars": (0.02, 0.015),
    "flat": (0.015, 0.01),
    "shadows": (0.005, 0.005),
    "drawing": (0.005, 0.05),
    "sources": (0.03, 0.13),
    "dim": (0.06, 0.02),
}


class Scenes:
    """Draws recipes. `white` is the stored value of full scale.

    The last `drawings` of the `photographs` come from `lpdip.synthesis.drawings`.
    """

    def __init__(
        self,
        photographs: Sequence[np.ndarray],
        white: float,
        sensors: Sensors,
        side: int,
        drawings: int = 0,
    ) -> None:
        self.white, self.sensors, self.side = white, sensors, side
        self.shapes = np.array([image.shape[:2] for image in photographs])
        cells, details = [], []
        self.first_drawing = len(photographs) - drawings
        for index, image in enumerate(photographs[: self.first_drawing]):
            detail = _detail(image)
            rows, columns = np.indices(detail.shape).reshape(2, -1)
            cells.append(np.column_stack([np.full(detail.size, index), rows, columns]))
            details.append(detail.ravel())
        self.cells, detail = np.concatenate(cells), np.concatenate(details)
        # Detail is where the errors are, and flat sky teaches little.
        chances = np.minimum(detail, 3 * detail.mean()) + 0.5 * detail.mean() + 1e-30
        self.cumulative = np.cumsum(chances) / chances.sum()

    def unchanged(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Patches as they are, but for flips and quarter turns, and without noise."""
        recipes = np.zeros(count, RECIPE)
        for layer in recipes["layers"].T:
            self._aim(layer, turns(count, rng), rng)
            layer["colour"][..., :3] = np.eye(3) / self.white
            layer["limits"], layer["gamma"], layer["gains"] = (-np.inf, np.inf), 1, 1
        recipes["tolerance"], recipes["correlation"] = EIGHT_BIT_TOLERANCE, 1
        self.sensors.place(recipes, self.side, rng)
        return recipes

    def sharpened(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Patches of a restored image, which is too smooth: sharpened, and half of them shrunk."""
        recipes = self.unchanged(count, rng)
        layer, zoom = recipes["layers"][:, 0], sometimes(0.5, rng.uniform(1, 1.6, count), 1, rng)
        self._aim(layer, zoom[:, None, None] * turns(count, rng), rng)
        layer["blur"] = -0.3
        return recipes

    def varied(
        self, count: int, rng: np.random.Generator, plain: PlainImages | None = None
    ) -> np.ndarray:
        """Patches of every kind that a sensor may give: mosaics, and `plain` images too."""
        recipes = self.unchanged(count, rng)
        for layer in recipes["layers"].T:
            self._warp(layer, rng)
            self._recolour(layer, rng)
        images = plain.draw_kinds(count, rng) if plain else np.full(count, "mosaic")
        is_mosaic, chances = images == "mosaic", np.transpose(list(SUBJECTS.values()))
        kind = np.where(is_mosaic, *(rng.choice(list(SUBJECTS), count, p=p) for p in chances))
        _add_patterns(recipes, kind, self.side, rng)
        _add_noise(recipes, is_mosaic, rng)
        drawn, sources = kind == "drawing", kind == "sources"
        if self.first_drawing < len(self.shapes):
            recipes[drawn] = self._as_drawings(recipes[drawn], is_mosaic[drawn], rng)
        linear = (rng.random(count) < LINEAR) | np.isin(kind, ("stars", "shadows"))
        linear &= ~sources & (kind != "dim")
        recipes[linear] = _as_raw(recipes[linear], kind[linear], rng)
        _add_faults(recipes, is_mosaic, self.side, rng)
        is_new = np.isin(kind, ("shadows", "drawing", "sources", "dim")) | recipes["hole"].any(
            axis=1
        )
        recipes["anchored"] = is_mosaic & ~is_new & (recipes["untold"] == 0)
        recipes[sources] = add_sources(recipes[sources], rng)
        recipes[kind == "dim"] = _as_dim(recipes[kind == "dim"], rng)
        if plain:
            # Microscopes and telescopes mostly record one channel at a time.
            is_grey = sources & (images == "colour") & (rng.random(count) < 0.5)
            plain.convert(recipes, np.where(is_grey, "grey", images), rng)
        return recipes

    def _as_drawings(
        self, recipes: np.ndarray, is_mosaic: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Show drawings, mostly pixel for pixel. A mosaic cannot resolve that, so it sees them
        enlarged."""
        count, layer = len(recipes), recipes["layers"][:, 0]
        layer["photograph"] = which = rng.integers(self.first_drawing, len(self.shapes), size=count)
        zoom = sometimes(0.25, rng.uniform(0.4, 1, count), 1, rng) * np.where(is_mosaic, 0.5, 1)
        matrices = zoom[:, None, None] * turns(count, rng)
        origin = self.shapes[which] / 2 - self.side / 2 * matrices.sum(axis=2)
        layer["warp"][..., :2], layer["warp"][..., 2] = matrices, origin.round()
        layer["blur"] = sometimes(0.2, rng.random((count, 1)), 0, rng)
        return recipes

    def _aim(self, layer: np.ndarray, matrices: np.ndarray, rng: np.random.Generator) -> None:
        """Choose where each patch lies, inside its photograph as far as it fits."""
        picks = np.searchsorted(self.cumulative[:-1], rng.random(len(layer)))
        layer["photograph"] = which = self.cells[picks, 0]
        centre = CELL * (self.cells[picks, 1:] + rng.random((len(layer), 2)))
        half, last = (self.side - 1) / 2, self.shapes[which] - 1
        extent = np.minimum(half * abs(matrices).sum(axis=2), last / 2)
        origin = centre.clip(extent, last - extent) - half * matrices.sum(axis=2)
        layer["warp"][..., :2], layer["warp"][..., 2] = matrices, origin.round()

    def _warp(self, layer: np.ndarray, rng: np.random.Generator) -> None:
        count = len(layer)
        zoom = log_uniform(0.7, 1.5, count, rng)
        zoom = sometimes(0.12, log_uniform(0.3, 0.7, count, rng), zoom, rng)
        angle = sometimes(0.5, rng.uniform(-1, 1, count), rng.normal(0, 0.04, count), rng)
        cos, sin = zoom * np.cos(angle), zoom * np.sin(angle)
        warps = sometimes(0.6, np.array([[cos, -sin], [sin, cos]]).T, np.eye(2), rng)
        self._aim(layer, warps @ turns(count, rng), rng)
        layer["blur"][:, 0] = luminance = sometimes(0.3, rng.uniform(-0.3, 0.6, count), 0, rng)
        layer["blur"][:, 1] = sometimes(0.35, rng.uniform(0.5, 1, count), luminance, rng)

    def _recolour(self, layer: np.ndarray, rng: np.random.Generator) -> None:
        count, grey = len(layer), np.full((3, 3), 1 / 3)
        shuffled = np.eye(3)[rng.random((count, 3)).argsort(axis=1)]
        saturation = sometimes(0.5, log_uniform(0.5, 1.7, count, rng), 1, rng)
        saturation = sometimes(0.02, np.zeros(count), saturation, rng)[:, None, None]
        mix = (grey + saturation * (np.eye(3) - grey)) @ sometimes(0.3, shuffled, np.eye(3), rng)
        contrast = sometimes(0.6, log_uniform(0.6, 1.25, count, rng), 1, rng)[:, None, None]
        balance = sometimes(0.3, rng.lognormal(0, 0.08, (count, 3, 1)), 1, rng)
        layer["colour"][..., :3] = contrast * balance * mix / self.white
        layer["colour"][..., 3] = sometimes(0.3, rng.uniform(-0.06, 0.12, (count, 1)), 0, rng)
        layer["limits"] = 0, 1
        layer["gamma"] = sometimes(0.3, log_uniform(0.75, 1.35, count, rng), 1, rng)


def _detail(image: np.ndarray) -> np.ndarray:
    """The RMS difference between neighbours in each cell, from every fourth row."""
    green = image[::4, :, 1].astype(np.float32)
    steps = np.square(green - np.roll(green, 1, axis=1))
    steps[:, 0] = 0
    for axis, side in enumerate((CELL // 4, CELL)):
        steps = np.add.reduceat(steps, np.arange(0, steps.shape[axis], side), axis=axis)
    return np.sqrt(steps).astype(float)


def _add_patterns(
    recipes: np.ndarray, kind: np.ndarray, side: int, rng: np.random.Generator
) -> None:
    count, (back, front) = len(recipes), recipes["layers"].T
    stripes, grids, stars, flat = (kind == name for name in ("stripes", "grids", "stars", "flat"))
    edges = (kind == "edges") | (kind == "shadows")
    is_pattern = edges | stripes | grids | stars
    angle = rng.integers(4, size=count) * np.pi / 4 + rng.normal(0, 0.05, count)
    angle = sometimes(0.4, rng.uniform(0, np.pi, count), angle, rng)
    tail = log_uniform(2, 8, count, rng)
    star_width = log_uniform(1.4, 5, count, rng) / (2 * np.sqrt(2 ** (1 / tail) - 1))
    softness = np.where(stars, star_width, rng.uniform(1, 2, count))
    for second, wave in enumerate(recipes["waves"].T):
        coarse = log_uniform(0.3 / side, 0.05, count, rng)
        fine = np.where(stars, log_uniform(0.015, 0.05, count, rng), rng.uniform(0.06, 0.5, count))
        frequency = np.where(grids | stars | (stripes & (not second)), fine, coarse)
        direction = angle + second * (np.pi / 2 + rng.normal(0, 0.2, count))
        chirp = frequency / side * sometimes(0.5, rng.uniform(0, 0.4, count), 0.03, rng)
        wave["phase"][:, 0] = frequency * np.sin(direction)
        wave["phase"][:, 1] = frequency * np.cos(direction)
        wave["phase"][:, 2] = rng.random(count)
        wave["phase"][:, 3:] = chirp[:, None] * rng.uniform(-0.7, 0.7, (count, 3))
        duty = rng.uniform(0.5, 1.2, count).clip(max=1) if second else rng.uniform(0.2, 0.8, count)
        wave["duty"] = np.where(stars, 0.5, duty * (edges | stripes | grids))
        wave["softness"], wave["tail"] = softness, tail * stars

    # Fine patterns mostly differ in brightness, and edges in colour too.
    muted = rng.random((2, count, 1)) * rng.lognormal(0, 0.12, (2, count, 3))
    vivid = rng.uniform(-0.3, 1.3, (2, count, 3)).clip(0, 1)
    is_vivid = rng.random((count, 1)) < np.where(edges | flat, 0.6, 0.12)[:, None]
    colours = np.where(is_vivid, vivid, muted)
    colours[0] *= rng.random((count, 1)) > np.where(stars | flat, 0.4, 0.05)[:, None]
    shadow = (stripes | grids) & (rng.random(count) < 0.4)
    front[shadow] = back[shadow]
    front["gains"][shadow] *= rng.uniform(0.2, 0.9, (count, 1))[shadow]
    paint(front, ~stars & ~shadow & (rng.random(count) < 0.6), colours[1])
    # A much enlarged photograph gives each star its own colour and brightness.
    front["warp"][stars, :, :2] *= 0.1
    front["colour"][stars, :, :3] *= 0.7
    front["colour"][stars, :, 3] = 0.25
    front["gains"][stars] = rng.lognormal(0, 0.45, (count, 3))[stars]
    paint(back, flat | (is_pattern & ~shadow & (rng.random(count) < 0.4)), colours[0])
    recipes["tolerance"] *= np.where(is_pattern, 3, 1)


def _add_noise(recipes: np.ndarray, is_mosaic: np.ndarray, rng: np.random.Generator) -> None:
    """Gaussian noise, from none to half of full scale."""
    count = len(recipes)
    choices = [
        np.zeros(count),
        log_uniform(0.3, 5, count, rng),
        rng.uniform(5, 25, count),
        log_uniform(25, 128, count, rng),
    ]
    sigma = np.choose(rng.choice(4, count, p=[0.17, 0.1, 0.66, 0.07]), choices) / 255
    # A plain image without noise has nothing to teach, and colour can bear more than a mosaic.
    choices = [
        log_uniform(1, 12, count, rng),
        rng.uniform(12, 38, count),
        log_uniform(38, 128, count, rng),
    ]
    plain = np.choose(rng.choice(3, count, p=[0.33, 0.6, 0.07]), choices) / 255
    sigma = np.where(is_mosaic, sigma, plain)
    by_colour = rng.random(count) < np.where(is_mosaic, 0.65, 0.3)
    recipes["sigma"] = sigma * ~by_colour
    recipes["colour_sigma"] = (sigma * by_colour)[:, None] * rng.lognormal(0, 0.22, (count, 3))


def _add_faults(
    recipes: np.ndarray, is_mosaic: np.ndarray, side: int, rng: np.random.Generator
) -> None:
    """Missing readings, an edge to the exposure, and more noise than the network is told of."""
    count = len(recipes)
    recipes["dead"] = sometimes(0.03, log_uniform(1e-3, 0.1, count, rng), 0, rng)
    radii = np.column_stack([rng.uniform(0.6, 4, count), log_uniform(2, 100, count, rng)])
    hole = np.column_stack([rng.uniform(0, side, (count, 2)), rng.permuted(radii, axis=1)])
    recipes["hole"] = sometimes(0.025, hole, 0, rng)
    angle, (y, x) = rng.uniform(0, 2 * np.pi, count), rng.uniform(0, side, (2, count))
    line = np.sin(angle), np.cos(angle), -y * np.sin(angle) - x * np.cos(angle)
    lost = sometimes(0.05, rng.uniform(0.3, 0.9, count), 0, rng) * ~is_mosaic
    recipes["overlap"] = np.column_stack([*line, lost])
    # The noise of a mosaic is white, and so is estimated well more often.
    is_untold = rng.random(count) < np.where(is_mosaic, 0.02, 0.05)
    recipes["untold"] = is_untold * rng.uniform(0.05, 0.15, count)


def _as_dim(recipes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Flat colour at a few photons a pixel. Such skewed noise biases a network's mean downwards."""
    count, level = len(recipes), 0.2
    colours = level * sometimes(0.5, rng.lognormal(0, 0.3, (count, 3)), 1, rng)
    paint(recipes["layers"][:, 0], np.full(count, True), colours)
    recipes["gain"] = level / log_uniform(0.4, 5, count, rng)[:, None]
    recipes["sigma"] = recipes["colour_sigma"] = 0
    return recipes


def _as_raw(recipes: np.ndarray, kind: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Make patches linear and unbalanced, with deep shadows beside lights, and shot noise."""
    count, (back, front) = len(recipes), recipes["layers"].T
    gamma = rng.uniform(1.7, 2.6, count)
    balance = sometimes(0.6, rng.lognormal([-0.6, 0, -0.45], 0.3, (count, 3)), 1, rng)
    shade = log_uniform(2**-12, 1, count, rng)
    shade = np.where(np.isin(kind, ("stars", "edges", "shadows")), shade, 1)
    balance = balance * sometimes(0.15, rng.uniform(1, 4, (count, 1)), 1, rng)  # highlights clip
    for layer, exposure in ((back, shade[:, None]), (front, 1)):
        layer["gamma"] = gamma
        layer["gains"] *= balance * exposure
    # White balance, applied to the readings, multiplies their noise too.
    amplified = sometimes(0.4, rng.lognormal([0.4, 0, 0.3], 0.25, (count, 3)), 1, rng)
    electron = sometimes(0.88, log_uniform(2**-14, 2**-3, count, rng), 0, rng) * shade**0.8
    read = electron * log_uniform(0.1, 12, count, rng)
    is_gaussian = rng.random(count) < 0.25
    recipes["gain"] = (electron * ~is_gaussian)[:, None] * amplified
    recipes["sigma"] = np.sqrt(0.1 * shade * electron) * is_gaussian
    recipes["colour_sigma"] = (read * (rng.random(count) < 0.9))[:, None] * amplified
    floor = np.hypot(recipes["sigma"], read)[:, None]
    recipes["black"] = floor * sometimes(0.5, rng.normal(-0.3, 0.7, (count, 1)), 0, rng)
    recipes["rows"] = sometimes(0.2, rng.uniform(0, 0.2, count), 0, rng)
    recipes["tolerance"] *= 0.4 * shade**0.8
    return recipes
