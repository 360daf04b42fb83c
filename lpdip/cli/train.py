"""`lpdip train`: train the network of the pretrained method on a folder of photographs."""

from argparse import Namespace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from lpdip.cli import console, paths
from lpdip.cli.mosaic import read_colour
from lpdip.cli.options import ArrayChoice
from lpdip.io import depth
from lpdip.io.formats import READABLE
from lpdip.io.picture import white_of
from lpdip_kernels import open_kernels

RANDOM_SIDE = 256  # The side of the tile that is drawn for a random filter array.


def run(options: Namespace) -> None:
    from lpdip.training import train

    output = options.output
    if output.suffix.lower() != ".npz":
        raise ValueError(f"the weights need a name that ends in .npz, not {output}")
    resuming = Path(f"{output}.checkpoint").exists() and not options.restart
    start = [] if options.start in (None, "shipped") else [Path(options.start)]
    paths.check_target(output, start, options.overwrite or resuming)
    cfa = options.cfa and ArrayChoice.parse(options.cfa).over((RANDOM_SIDE, RANDOM_SIDE))
    open_kernels(options.device)

    result = train(
        _photographs(options.folder),
        output,
        steps=options.steps,
        minutes=options.minutes,
        cfa=cfa,
        start=options.start,
        batch=options.batch,
        patch=options.patch,
        validation=options.validation and _photographs(options.validation),
        resume=not options.restart,
        rng=options.seed,
        device=options.device,
        progress=True,
        report=_report,
    )
    print(f"{output}  ({result.steps} steps in {result.seconds:.0f} s)")


def _photographs(folder: Path) -> list[np.ndarray]:
    """Every colour image under `folder`, as full-range integers or as floats up to 1."""
    images = []
    for path in paths.in_folder(folder, READABLE, deep=True):
        try:
            picture = read_colour(path)
        except (ValueError, OSError) as error:
            console.say(f"lpdip: warning: left out: {console.describe(error)}")
            continue
        pixels = picture.pixels
        white = depth.full_scale(picture) or float(np.nanmax(pixels)) or 1
        images.append(pixels if white == white_of(pixels.dtype) else pixels / np.float32(white))
    if not images:
        raise ValueError(f"{folder} holds no colour image")
    return images


def _report(step: int, scores: dict[str, float]) -> None:
    tqdm.write(f"step {step}: " + ", ".join(f"{name} {dB:.2f} dB" for name, dB in scores.items()))
