"""What the benchmarks share: photographs, noise levels, a timer, tables and a store of results."""

import argparse
import json
import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

# The VDIP paper's noise on R, G and B, for images in [0, 1].
LEVELS = {
    "low": (9.83 / 255, 6.24 / 255, 6.84 / 255),
    "middle": (19.67 / 255, 12.48 / 255, 13.67 / 255),
    "high": (26.22 / 255, 16.64 / 255, 18.23 / 255),
}
SUFFIXES = {".png", ".webp", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp", ".ppm"}
BUNDLED = ("astronaut", "chelsea", "coffee", "rocket")  # in scikit-image's wheel: no download


def parser(description: str | None, device: bool = True) -> argparse.ArgumentParser:
    """The options of every benchmark: a data folder and a device."""
    options = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    options.add_argument(
        "data",
        nargs="?",
        type=Path,
        help="a folder with kodak/, mcmaster/ and so on (default: scikit-image's photographs)",
    )
    if device:
        options.add_argument("--device", default="auto", help="auto, cpu or cuda[:n]")
    return options


def photographs(
    data: Path | str | None, subset: str = "", count: int | None = None, crop: int | None = None
) -> dict[str, np.ndarray]:
    """The 8-bit photographs under `data/subset` by name, as float32 RGB in [0, 1].

    `count` takes that many, evenly spread, and `crop` the centre of each. With no `data`, they
    are scikit-image's.
    """
    if data is None:
        import skimage.data

        readers = {name: getattr(skimage.data, name) for name in BUNDLED}
    else:
        from PIL import Image

        folder = Path(data, subset)
        paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
        if not paths:
            raise SystemExit(f"there are no photographs in {folder}")
        readers = {p.stem: lambda p=p: np.asarray(Image.open(p).convert("RGB")) for p in paths}
    names = list(readers)
    if count is not None and count < len(names):
        names = [names[place * len(names) // count] for place in range(count)]
    return {name: centre_crop(readers[name](), crop) / np.float32(255) for name in names}


def centre_crop(image: np.ndarray, side: int | None) -> np.ndarray:
    """The central square, or the whole image if `side` is None."""
    if side is None:
        return image
    top, left = (max(length - side, 0) // 2 for length in image.shape[:2])
    return image[top : top + side, left : left + side]


def mirrored(image: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """A colour image, cut or mirrored to this height and width."""
    more = [(0, max(wanted - had, 0)) for wanted, had in zip(shape, image.shape, strict=False)]
    image = np.pad(image, [*more, (0, 0)], "symmetric")
    return np.ascontiguousarray(image[: shape[0], : shape[1]])


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result of one call, and its seconds."""
    start = time.perf_counter()
    result = work()
    return result, time.perf_counter() - start


def best_time(work: Callable[[], Any], repeats: int = 5, warm_up: bool = True) -> float:
    """The least seconds that a call takes. On a GPU, `work` must synchronise."""
    if warm_up:
        work()
    return min(timed(work)[1] for _ in range(repeats))


def line(row: Sequence[Any], digits: int = 2) -> str:
    """A row of a Markdown table. Floats get `digits` decimals, and None an empty cell."""

    def cell(value: Any) -> str:
        if isinstance(value, float | np.floating):
            return f"{value:.{digits}f}"
        return "" if value is None else str(value).replace("|", r"\|")

    return f"| {' | '.join(map(cell, row))} |"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], digits: int = 2) -> str:
    rule = "|" + "---|" * len(header)
    return "\n".join([line(header), rule, *(line(row, digits) for row in rows)])


class Store:
    """Results in a JSON file, saved as they come, so that a rerun does only what is left."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.results: dict[str, Any] = {}
        if self.path.exists():
            self.results = json.loads(self.path.read_text(encoding="utf-8"))

    def get(self, key: str, compute: Callable[[], Any]) -> Any:
        """The result under `key`, which must name every setting that it depends on."""
        if key not in self.results:
            self.results[key] = json.loads(json.dumps(compute(), default=lambda a: a.tolist()))
            self.path.parent.mkdir(parents=True, exist_ok=True)
            partial = self.path.with_name(f"{self.path.name}.{os.getpid()}.part")
            partial.write_text(json.dumps(self.results, indent=1), encoding="utf-8")
            partial.replace(self.path)
        return self.results[key]
