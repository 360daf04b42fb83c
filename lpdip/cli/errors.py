"""The file of standard errors that --error asks for."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lpdip.cli import paths
from lpdip.io import MosaicFile, Picture, write_pictures
from lpdip.io.files import is_store, suffix_of
from lpdip.io.formats import FITS, format_to_write
from lpdip.methods.protocol import Method
from lpdip.pipeline.errors import why_no_error


def error_target(options: Namespace, method: Method) -> Path | None:
    """The value of --error, checked before any work."""
    if (target := options.error) is None:
        return None
    if reason := why_no_error(method):
        raise ValueError(f"--error does not apply. {reason}")
    inputs = [Path(word) for word in options.inputs]
    is_one_file = len(inputs) == 1 and (inputs[0].is_file() or is_store(inputs[0]))
    if not is_one_file and options.command != "merge":
        raise ValueError("--error names one file, so it takes one input file")
    if target.resolve() == Path(options.output).resolve():
        raise ValueError(f"--error and --output both name {target}")
    if suffix_of(Path(options.output)) == ".dng":
        raise ValueError("--error needs a developed output, such as a TIFF, and not a DNG")
    format_to_write(target, np.float32)
    paths.check_target(target, inputs, options.overwrite)
    return target.absolute()  # A cluster's workers have folders of their own.


def write_errors(target: Path, errors: Sequence[Picture]) -> None:
    """Write them as floats in the output's units, with its coordinates but no colour profile."""
    bare = (
        e.but(stored_as=None, white=None, metadata=e.metadata.but(profile=None)) for e in errors
    )
    write_pictures(target, list(bare), np.float32)


def write_developed_errors(
    target: Path, file: MosaicFile, rgb: np.ndarray, error: np.ndarray, output: Path, linear: bool
) -> None:
    """Write the errors of a developed `output`, whose white is 1.

    They are how far it moves when all the sensor's colours move together by their `error`.
    """
    linear = linear or format_to_write(output) is FITS
    below, above = (file.picture(rgb + side * error, linear) for side in (-1, 1))
    write_errors(target, [above.but(pixels=abs(above.pixels - below.pixels) / 2)])
