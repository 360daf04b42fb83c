"""From options that several commands share to the library's own objects."""

import dataclasses
import warnings
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np

from lpdip.io import Picture, depth, read_picture
from lpdip.io.files import reading, suffix_of
from lpdip.io.formats import READABLE
from lpdip.methods import DEFAULT_METHOD, as_method
from lpdip.methods.protocol import Method
from lpdip.pipeline.errors import why_no_error
from lpdip.pipeline.info import Info
from lpdip.sensor import CFA, Noise, as_noise

RANDOM_RATIOS = {"random1": (1, 1, 1), "random2": (1, 2, 1)}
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
        lines = [line for line in lines if not line.startswith("sep=")]  # a spreadsheet's note
        rows = ("".join(line.partition("#")[0].split()) for line in lines)
        pattern = "/".join(filter(None, (row.translate(dict.fromkeys(b",;|\"'")) for row in rows)))
    try:
        return CFA(pattern)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def method_of(options: Namespace) -> Method:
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
        if given and self.sigma is not None and (self.gain is not None or not np.any(self.sigma)):
            return dataclasses.replace(known or given, sigma=given.sigma, gain=given.gain), ""
        noise = estimate(sigma=given.sigma if given and self.gain is None else None, gain=self.gain)
        return noise, self.remark(noise, "measured")

    def remark(self, noise: Noise, verb: str) -> str:
        """What was not stated of `noise`."""
        unstated = [name for name in ("sigma", "gain") if getattr(self, name) is None]
        unstated += ["offset"] * bool(np.any(noise.offset))
        return f"{verb} " + ", ".join(f"{n} {_brief(getattr(noise, n))}" for n in unstated)


def _brief(levels: float | np.ndarray) -> str:
    """One value if all the colours agree, and otherwise each one's."""
    texts = [f"{level:.3g}" for level in np.ravel(levels)]
    return ",".join(texts) if 1 < len(set(texts)) <= len(texts) <= 4 else f"{np.mean(levels):.3g}"


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options that `demosaic` and `restore` share, by the names that those functions use."""

    method: Method
    strength: float | list[float]
    keep_defects: bool
    rng: int
    device: str
    tile: int | None
    correct: bool = True

    @classmethod
    def of(cls, method: Method, options: Namespace) -> "Settings":
        return cls(
            method,
            options.strength,
            options.keep_hot_pixels,
            options.seed,
            options.device,
            options.tile,
            not options.no_corrections,
        )


def notes_of(info: Info, settings: Settings) -> list[str]:
    """A job's notes, but for that on standard errors, which nobody asked for."""
    return [note.removesuffix(".") for note in info.notes if note != why_no_error(settings.method)]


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
    known = (picture.white is not None) + (reference.white is not None)
    # Counts of 12 bits are often kept in 16, so such files share their units. A guessed white
    # only tells 0 to 1 from counts.
    counts = picture.pixels.dtype == reference.pixels.dtype == np.uint16
    differ = not counts and own != wanted and (known == 2 or (known == 1 and 1 in (own, wanted)))
    return picture.pixels * (wanted / own) if differ and own and wanted else picture.pixels
