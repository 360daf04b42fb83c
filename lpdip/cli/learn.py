"""`lpdip learn`: learn the parameters of TV_p denoising from example images."""

from argparse import Namespace
from pathlib import Path

import numpy as np

import lpdip
from lpdip.cli import cluster, console, paths
from lpdip.cli.options import in_units_of
from lpdip.cli.parts import Parts
from lpdip.cli.pictures import read_images
from lpdip.io import Picture
from lpdip.io.files import require
from lpdip.io.formats import READABLE

REPORTED = ("alpha", "p", "skew", "error", "lower_bound", "sigma", "solves")


def run(options: Namespace) -> None:
    noisy_files = _files(options.noisy)
    clean_files = _partners(noisy_files, options) if options.clean else []
    if options.plot:
        paths.check_target(options.plot, noisy_files + clean_files, options.overwrite)
        kinds = require("matplotlib.backend_bases", "--plot").FigureCanvasBase.filetypes
        if options.plot.suffix[1:].lower() not in kinds:
            raise ValueError(f"--plot needs a suffix such as .png, .svg or .pdf: {options.plot}")

    noisy, clean, parts = _examples(noisy_files, clean_files, options)
    with cluster.connect(options.scheduler) as client:
        fit = lpdip.learn_tvp(
            noisy,
            clean or None,
            p=options.p,
            epsilon=options.epsilon,
            search=options.search,
            sigma=options.sigma,
            spacing=parts.spacing,
            skew=options.skew,
            channel_axis=parts.channel_axis,
            rng=options.seed,
            device=options.device,
            executor=client.get_executor() if client else None,
            progress=True,
        )
    console.print_values({name: getattr(fit, name) for name in REPORTED}, options.json)
    if options.plot:
        fit.plot(options.plot)


def _examples(
    noisy_files: list[Path], clean_files: list[Path], options: Namespace
) -> tuple[list[np.ndarray], list[np.ndarray], Parts]:
    """The noisy and the clean examples, and how the first file was cut into them.

    They are the planes or volumes that `lpdip denoise` would work on, in the first file's units.
    """
    files = [[picture.opaque() for picture in read_images(path)] for path in noisy_files]
    first = files[0][0]
    choices = options.channel_axis, options.spacing, options.skew
    first_parts = Parts.of(first, *choices)
    noisy, clean = [], []
    for index, (path, pictures) in enumerate(zip(noisy_files, files, strict=True)):
        clean_path = clean_files[index] if clean_files else None
        partners = [each.opaque() for each in read_images(clean_path)] if clean_path else []
        if partners and (found := _shapes(partners)) != (wanted := _shapes(pictures)):
            raise ValueError(f"{path} has the shape {wanted}, but {clean_path} has {found}")
        for number, picture in enumerate(pictures):
            parts = Parts.of(picture, *choices)
            if parts.channel_axis != first_parts.channel_axis:
                raise ValueError(f"{options.noisy} mixes grey and colour images")
            if not _same_spacing(parts, first_parts):
                raise ValueError(f"{options.noisy} mixes shapes of voxel: give --spacing")
            noisy += parts.views(in_units_of(picture, first))
            clean += parts.views(in_units_of(partners[number], first)) if partners else []
    return noisy, clean, first_parts


def _shapes(pictures: list[Picture]) -> str:
    return ", ".join(str(picture.pixels.shape) for picture in pictures)


def _same_spacing(one: Parts, other: Parts) -> bool:
    first, second = (np.ravel(parts.spacing or 1) for parts in (one, other))
    comparable = len(first) == len(second) or 1 in (len(first), len(second))
    return comparable and np.allclose(first, second, rtol=0.01)


def _files(path: Path) -> list[Path]:
    return paths.in_folder(path, READABLE) if path.is_dir() else [path]


def _partners(noisy_files: list[Path], options: Namespace) -> list[Path]:
    """The clean file of each noisy one: in a folder, the one with the same stem."""
    if not options.clean.is_dir():
        return [options.clean] * len(noisy_files)
    by_stem = {path.stem: path for path in _files(options.clean)}
    for path in noisy_files:
        if path.stem not in by_stem:
            raise ValueError(f"{options.clean} has no image named {path.stem}, to go with {path}")
    return [by_stem[path.stem] for path in noisy_files]
