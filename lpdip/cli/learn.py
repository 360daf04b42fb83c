"""`lpdip learn`."""

import contextlib
from argparse import Namespace
from pathlib import Path

import lpdip
from lpdip.cli import console, paths
from lpdip.cli.denoise import read_image
from lpdip.cli.options import in_units_of, with_channel_axis
from lpdip.io.files import require
from lpdip.io.images import READABLE

REPORTED = ("alpha", "p", "skew", "error", "lower_bound", "sigma", "solves")


def run(options: Namespace) -> None:
    noisy_files = _files(options.noisy)
    clean_files = _partners(noisy_files, options) if options.clean else []
    if options.plot:
        paths.check_target(options.plot, noisy_files + clean_files, options.overwrite)
        kinds = require("matplotlib.backend_bases", "--plot").FigureCanvasBase.filetypes
        if options.plot.suffix[1:].lower() not in kinds:
            raise ValueError(f"--plot needs a suffix such as .png, .svg or .pdf: {options.plot}")

    pictures = [read_image(path).opaque() for path in noisy_files]
    first = pictures[0]
    if len({picture.has_channels for picture in pictures}) > 1:
        raise ValueError(f"{options.noisy} mixes grey and colour images")
    noisy = [in_units_of(picture, first) for picture in pictures]
    clean = [in_units_of(read_image(path).opaque(), first) for path in clean_files]
    for path, partner, one, other in zip(noisy_files, clean_files, noisy, clean, strict=False):
        if one.shape != other.shape:
            raise ValueError(f"{path} has the shape {one.shape}, but {partner} has {other.shape}")

    with contextlib.ExitStack() as stack:
        executor = None
        if options.scheduler:
            from lpdip.cli import cluster

            executor = stack.enter_context(cluster.connect(options.scheduler)).get_executor()
        fit = lpdip.learn_tvp(
            noisy,
            clean or None,
            p=options.p,
            epsilon=options.epsilon,
            search=options.search,
            sigma=options.sigma,
            spacing=options.spacing,
            skew=options.skew,
            channel_axis=with_channel_axis(first, options.channel_axis)[1],
            rng=options.seed,
            device=options.device,
            executor=executor,
            progress=True,
        )
    console.print_values({name: getattr(fit, name) for name in REPORTED}, options.json)
    if options.plot:
        fit.plot(options.plot)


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
