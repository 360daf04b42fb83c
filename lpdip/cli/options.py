"""From options that several commands share to the library's own objects."""

import dataclasses
import re
import warnings
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from lpdip.cli.errors import error_target
from lpdip.io import Picture, depth, read_picture
from lpdip.io.files import reading, suffix_of
from lpdip.io.formats import READABLE
from lpdip.io.geometry import Crop
from lpdip.methods import DEFAULT_METHOD, as_method
from lpdip.methods.protocol import Method
from lpdip.pipeline.errors import why_no_error
from lpdip.pipeline.info import Info
from lpdip.sensor import CFA, Noise, as_noise

RANDOM_RATIOS = {"random1": (1, 1, 1), "random2": (1, 2, 1)}  # Of red, green and blue filters.
NOT_LETTERS = re.compile(r"""#.*|[\s,;|"']""")  # In a file of rows: comments and separators.
DEPTHS = {None: None, "8": "uint8", "16": "uint16", "float": "float32"}


@dataclasses.dataclass(frozen=True)
class ArrayChoice:
    """The value of --cfa. A random array is drawn only when the image's size is known."""

    cfa: CFA | None = None
    ratio: tuple[int, int, int] | None = None

    @classmethod
    def parse(cls, text: str) -> "ArrayChoice":
        if ratio := RANDOM_RATIOS.get(text.strip().lower()):
            return cls(ratio=ratio)
        return cls(_read_array(Path(text)) if names_file(text) else CFA(text))

    def over(self, shape: tuple[int, ...]) -> CFA:
        # Never the user's seed: `mosaic` and `demosaic` must draw the same array.
        return self.cfa or CFA.random(shape, self.ratio or (), rng=0)


def names_file(cfa: str) -> bool:
    """Whether the value of --cfa is a path. A long pattern is too long for a file's name."""
    return "." in cfa or (len(cfa) < 200 and Path(cfa).is_file() and cfa.upper() not in CFA.NAMES)


def _read_array(path: Path) -> CFA:
    """Responses as an image or array, or rows of letters as text."""
    if suffix_of(path) in READABLE:
        picture = read_picture(path)
        # In an array of responses, a fourth channel is a band such as infrared.
        picture = picture if suffix_of(path) == ".npy" else picture.opaque()
        pattern: np.ndarray | str = picture.pixels / (picture.white or 1)
    else:
        with reading(path, "UTF-8 text"):
            lines = path.read_text("utf-8-sig").splitlines()
        lines = [line for line in lines if not line.startswith("sep=")]  # A spreadsheet adds this.
        rows = (NOT_LETTERS.sub("", line) for line in lines)
        pattern = "/".join(filter(None, rows))
    try:
        return CFA(pattern)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def method_of(options: Namespace) -> Method:
    """The method that --method names, with --best, --steps and --weights applied."""
    name = options.method or DEFAULT_METHOD
    method = as_method(name)
    if vars(options).get("best"):
        if not hasattr(method, "best"):
            raise ValueError(f"--best does not apply to the method {name}")
        method = method.best()
    # Absolute, because a cluster's workers have folders of their own.
    given = {"steps": options.steps, "weights": options.weights and options.weights.absolute()}
    changes = {setting: value for setting, value in given.items() if value is not None}
    for setting in changes:
        if not hasattr(method, setting):
            raise ValueError(f"--{setting} does not apply to the method {name}")
    return dataclasses.replace(method, **changes)  # type: ignore[type-var]


def noise_of(
    sigma: float | list[float] | None, gain: float | list[float] | None, cfa: CFA | int
) -> Noise | None:
    """The noise of --sigma and --gain, where one that is left out is 0; or None if both are."""
    if sigma is None and gain is None:
        return None
    return as_noise(Noise(as_noise(sigma or 0.0, cfa).sigma, gain or 0.0), cfa)


@dataclasses.dataclass(frozen=True)
class StatedNoise:
    """The values of --sigma and --gain, in a command that restores."""

    sigma: float | list[float] | None
    gain: float | list[float] | None

    def completed(
        self, colours: CFA | int, estimate: Callable[..., Noise], known: Noise | None = None
    ) -> tuple[Noise, str]:
        """The noise, with what is not stated measured, and a remark on that.

        `estimate` takes the `sigma` or the `gain` to hold fixed. `--sigma 0` alone means no noise.
        """
        given = noise_of(self.sigma, self.gain, colours)
        is_complete = self.sigma is not None and (self.gain is not None or not np.any(self.sigma))
        if given and is_complete:
            return dataclasses.replace(known or given, sigma=given.sigma, gain=given.gain), ""
        noise = estimate(sigma=given.sigma if given and self.gain is None else None, gain=self.gain)
        return noise, self.remark(noise, "measured")

    def remark(self, noise: Noise, verb: str) -> str:
        """The terms of `noise` that were not stated, as in "measured sigma 12, gain 0.5"."""
        unstated = [name for name in ("sigma", "gain") if getattr(self, name) is None]
        unstated += ["offset"] if np.any(noise.offset) else []
        return f"{verb} " + ", ".join(f"{n} {_brief(getattr(noise, n))}" for n in unstated)


def _brief(levels: float | np.ndarray) -> str:
    """Each colour's value if they differ and are at most four, and otherwise their mean."""
    texts = [f"{level:.3g}" for level in np.ravel(levels)]
    return ",".join(texts) if len(set(texts)) > 1 and len(texts) <= 4 else f"{np.mean(levels):.3g}"


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options that the commands demosaic, denoise, restore and merge all have."""

    keywords: dict[str, Any]  # Those that the library's calls of the same names take as they are.
    noise: StatedNoise
    crop: Crop | None
    dtype: str | None  # From --depth.
    linear: bool
    error: Path | None  # The file for the standard errors.

    @classmethod
    def of(cls, options: Namespace, method: Method) -> "Settings":
        keywords = {
            "method": method,
            "strength": options.strength,
            "keep_defects": options.keep_hot_pixels,
            "correct": not options.no_corrections,
            "rng": options.seed,
            "device": options.device,
            "tile": options.tile,
        }
        noise, crop = StatedNoise(options.sigma, options.gain), options.crop and Crop(*options.crop)
        linear, error = vars(options).get("linear", False), error_target(options, method)
        return cls(keywords, noise, crop, DEPTHS[options.depth], linear, error)

    def notes_of(self, info: Info) -> list[str]:
        """A job's notes, without the one on why it has no standard errors: none were asked for."""
        unwanted = why_no_error(self.keywords["method"])
        return [note.removesuffix(".") for note in info.notes if note != unwanted]


def check_units(option: str, value: float | list[float] | None, white: float | None) -> None:
    """Catch a level that was meant for values from 0 to 1."""
    if value and white and white > 1 and 0 < (largest := float(np.max(value))) < 0.3:
        warnings.warn(
            f"{option} is in the file's units, 0 to {white:g}; "
            f"for that fraction of white, give {largest * white:.4g}",
            stacklevel=2,
        )


def in_units_of(picture: Picture, reference: Picture) -> np.ndarray:
    """The picture's values, rescaled if its white is not the reference's: 16 bits beside 8."""
    own, wanted = depth.full_scale(picture), depth.full_scale(reference)
    if not own or not wanted or own == wanted:
        return picture.pixels
    # Counts of 12 bits are often kept in 16, so such files share their units.
    are_counts = picture.pixels.dtype == reference.pixels.dtype == np.uint16
    # A white that is only guessed tells no more than whether the values run from 0 to 1.
    stated = (picture.white is not None) + (reference.white is not None)
    is_certain = stated == 2 or (stated == 1 and 1 in (own, wanted))
    return picture.pixels * (wanted / own) if is_certain and not are_counts else picture.pixels
