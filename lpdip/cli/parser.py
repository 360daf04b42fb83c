"""The commands and their options. Nothing here imports NumPy, so that --help is instant."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from lpdip import __version__
from lpdip.cli import values

BLUR = "undo this blur: an image of a point of light, or a Gaussian's deviation in pixels"
ARRAYS = (
    "RGGB, BGGR, GRBG, GBRG, xtrans, quad, nona, lukac, kodak-rgbw, hirakawa-a, hirakawa-b, "
    "random1 or random2; rows such as GR/GB/RG/BG; or a file of rows or responses"
)
UNITS = "in the file's units, such as 0 to 255"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"lpdip: error: {message} (see {self.prog} --help)\n")


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = Parser(prog="lpdip", description="Demosaic, denoise and deblur images.")
    parser.add_argument("--version", action="version", version=f"lpdip {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, add_options, summary in (
        ("demo", _demo, "mosaic a scene, add noise, restore it, and write a comparison"),
        ("demosaic", _demosaic, "restore colour images from camera raw, FITS or bare mosaics"),
        ("merge", _merge, "align the frames of a night or a burst, and merge them into one image"),
        ("denoise", _denoise, "denoise grey images, colour images or stacks"),
        ("restore", _restore, "deblur or enlarge images, and denoise them"),
        ("learn", _learn, "find the alpha and p that denoise an image best"),
        ("mosaic", _mosaic, "simulate a sensor: sample a colour image and add noise"),
        ("score", _score, "compare an image with a reference: PSNR, SSIM and FSIM"),
        ("train", _train, "train the network of the pretrained method on your own photographs"),
        ("info", lambda command: None, "show versions, devices, and why a device is unavailable"),
    ):
        description = f"{summary[0].upper()}{summary[1:]}."
        add_options(commands.add_parser(name, help=summary, description=description))
    words = sys.argv[1:] if arguments is None else [str(word) for word in arguments]
    if any(re.fullmatch(r"\s*|--[^=]*=", word) for word in words):  # Such as "" or "--output=".
        parser.error("an argument is empty, as from a variable that is not set")
    return parser.parse_args(values.join_lists(words) or ["--help"])


def _demo(command: Parser) -> None:
    add = command.add_argument
    add("photo", nargs="?", type=Path, metavar="PHOTO", help="default: a generated scene")
    add("-o", "--output", type=Path, metavar="OUT", help="default: lpdip-demo.png, or a free name")
    add("--cfa", default="RGGB", help=f"the filter array (default: RGGB): {ARRAYS}")
    add("--sigma", type=values.amount, help=f"the noise, {UNITS} (default: 6%% of white)")
    _overwrite(command)
    _method(command)
    _running(command)


def _demosaic(command: Parser) -> None:
    _files(command)
    command.add_argument("--blur", metavar="KERNEL_OR_SIGMA", help=BLUR)
    _sensor(command)
    _restoring(command, _method(command))


def _merge(command: Parser) -> None:
    add = command.add_argument
    _inputs(command, output="a file")
    either: Any = {"type": Path, "metavar": "FILE_OR_FOLDER"}
    add("--dark", **either, help="a master dark, or a folder of darks")
    add("--flat", **either, help="a master flat, less its own bias, or a folder of flats")
    add("--bias", **either, help="for a folder of flats, and to scale a dark to the exposure")
    add("--reference", metavar="N|NAME|best", help="the frame to align to (default: the first fit)")
    add("--table", type=Path, metavar="FILE.csv", help="write what became of each frame")
    _output(command)
    _sensor(command)
    _restoring(command, _method(command))


def _sensor(command: Parser) -> None:
    _linear(command.add_argument)
    add = command.add_argument_group(
        "sensor (camera raw and FITS files describe their own)"
    ).add_argument
    add("--cfa", help=f"the filter array over the stored rows: {ARRAYS}")
    add(
        "--black",
        type=values.several(values.number, 1, 4),
        metavar="LEVEL",
        help="the level to subtract: one, or four for a 2x2 tile",
    )
    add(
        "--white",
        type=values.positive,
        metavar="LEVEL",
        help="the reading at saturation, which becomes the output's full scale",
    )
    _balance(add)
    add("--size", type=values.size, metavar="WxH", help="read the input as a dump with no header")
    add("--type", choices=values.DUMP_TYPES, help="of a dump's values (default: uint16)")


def _linear(add: Any) -> None:
    add("--linear", action="store_true", help="camera raw: keep scene-linear values, as floats")


def _balance(add: Any) -> None:
    add(
        "--balance",
        type=values.several(values.positive, 3),
        metavar="R,G,B",
        help="the white balance, as multipliers such as 2.1,1,1.5 (default: a camera's own)",
    )


def _restore(command: Parser) -> None:
    _files(command)
    add = command.add_mutually_exclusive_group(required=True).add_argument
    add(
        "--blur",
        metavar="BLUR",
        help=f"{BLUR}; points, to measure it on stars or beads; or widefield, to compute it",
    )
    add("--enlarge", type=values.whole(1), metavar="N", help="make each pixel N by N")
    add = command.add_argument_group("microscope (an OME-TIFF may describe its own)").add_argument
    add("--na", type=values.positive, metavar="N", help="the objective's numerical aperture")
    add("--wavelength", type=values.positive, metavar="NM", help="of the emitted light")
    add("--index", type=values.positive, metavar="N", help="of refraction of the immersion medium")
    voxel = values.several(values.positive, 2, 3)
    add("--voxel", type=voxel, metavar="[Z,]Y,X", help="the size of a voxel, in micrometres")
    _restoring(command, _method(command, best=False))


def _restoring(command: Parser, group: Any) -> None:
    add = group.add_argument
    _noise(group, "default: estimated")
    add(
        "--strength",
        type=values.strength,
        default=1.0,
        metavar="S[,S]",
        help="the share of the noise to remove, or of its luminance and chrominance (default: 1); "
        "above 1, the noise is taken to be so many times as strong",
    )
    add("--keep-hot-pixels", action="store_true", help="do not fill in hot, cold or dead readings")
    add("--no-corrections", action="store_true", help="correct no defects, bands or fluxes")
    add("--error", type=Path, metavar="FILE", help="write the standard error of each value too")
    add("--tile", type=values.whole(8), metavar="N", help="the longest side of a tile")
    _running(command, cluster=True)


def _denoise(command: Parser) -> None:
    _files(command)
    command.add_argument("--time", action="store_true", help="use neighbouring time points too")
    group = _total_variation(command)
    group.description = "without --method, each of these but --channel-axis calls denoise_tvp"
    group.add_argument(
        "--alpha",
        type=values.amount,
        help=f"the strength, {UNITS} (default: chosen from the image, and so is p)",
    )
    group.add_argument("--tol", type=values.positive, help="the RMS distance from the exact result")
    add = command.add_argument_group("monochrome or already demosaiced camera files").add_argument
    _linear(add)
    _balance(add)
    _restoring(command, _method(command))


def _learn(command: Parser) -> None:
    add = command.add_argument
    add("noisy", type=Path, metavar="NOISY", help="an image, or a folder of them")
    add("clean", nargs="?", type=Path, metavar="CLEAN", help="the same without noise, if known")
    add("--epsilon", type=values.positive, help=f"prove the error this near the least, {UNITS}")
    add("--sigma", type=values.positive, help="the noise, without CLEAN (default: estimated)")
    add("--search", choices=("adaptive", "grid"), default="adaptive", help="grid: as published")
    add("--plot", type=Path, metavar="FILE", help="draw the error over alpha and p")
    add("--json", action="store_true", help="print the result as JSON")
    _overwrite(command)
    _total_variation(command)
    _running(command, cluster=True)


def _mosaic(command: Parser) -> None:
    add = command.add_argument
    add("input", type=Path, metavar="IN", help="a colour image, or one with the bands of --cfa")
    add(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="OUT",
        help="NPY and TIFF keep noise whole",
    )
    add("--cfa", required=True, help=f"the filter array: {ARRAYS}")
    _noise(command, "default: none")
    _seed(command)
    _depth(command)
    _overwrite(command)


def _score(command: Parser) -> None:
    add = command.add_argument
    add("image", type=Path, metavar="IMAGE")
    add("reference", type=Path, metavar="REFERENCE")
    add("--data-range", type=values.positive, metavar="R", help="default: the reference's white")
    add("--json", action="store_true", help="print the scores as JSON")


def _train(command: Parser) -> None:
    add = command.add_argument
    add("folder", type=Path, metavar="FOLDER", help="clean colour images, at any depth of folders")
    add("-o", "--output", type=Path, required=True, metavar="WEIGHTS", help="an .npz file")
    length = command.add_mutually_exclusive_group().add_argument
    length("--steps", type=values.whole(1), metavar="N", help="train for this many steps")
    length("--minutes", type=values.positive, metavar="M", help="or for this long")
    add("--cfa", help="train for mosaics of this array alone (default: for every job)")
    add("--start", metavar="WEIGHTS", help="begin from this file, or from 'shipped'")
    add("--batch", type=values.whole(1), metavar="N", help="patches a step")
    add("--patch", type=values.whole(8), metavar="N", help="the side of a patch")
    add("--validation", type=Path, metavar="FOLDER", help="default: some of FOLDER, held out")
    add("--restart", action="store_true", help="ignore the checkpoint of an earlier run")
    _overwrite(command)
    _running(command)


def _files(command: Parser) -> None:
    """The options of a command that makes one output from each input."""
    _inputs(command, output="a file, or a folder for several")
    add = command.add_argument
    add("--format", metavar="SUFFIX", help="of the files in a folder, such as tif, png, jpg or dng")
    _output(command)


def _inputs(command: Parser, output: str) -> None:
    add = command.add_argument
    add("inputs", nargs="+", metavar="IN", help="files, folders, or @LIST with one path a line")
    add("-o", "--output", required=True, metavar="OUT", help=output)


def _output(command: Parser) -> None:
    command.add_argument(
        "--crop",
        type=values.rectangle,
        metavar="X,Y,WIDTH,HEIGHT",
        help="work on this part of the upright picture alone, as a quick preview",
    )
    _depth(command)
    _overwrite(command)


def _depth(command: Parser) -> None:
    command.add_argument("--depth", choices=("8", "16", "float"), help="of the output's values")


def _overwrite(command: Parser) -> None:
    command.add_argument("-f", "--overwrite", action="store_true", help="replace existing output")


def _seed(group: Any) -> None:
    group.add_argument("--seed", type=values.whole(0), default=0, metavar="N", help="default: 0")


def _noise(group: Any, default: str) -> None:
    add, levels = group.add_argument, values.several(values.amount, 1, 3, 4)
    add("--sigma", type=levels, help=f"read noise, {UNITS}: one value, or R,G,B ({default})")
    add("--gain", type=levels, help="shot noise: the reading that one electron gives")


def _method(command: Parser, best: bool = True) -> Any:
    group = command.add_argument_group("method")
    add = group.add_argument
    add("--method", help="pretrained (the default), vdip, vdip+bm3d, dip, tvp, or rl for a blur")
    add("--steps", type=values.whole(0), metavar="N", help="of the method's fit to each image")
    if best:
        add("--best", action="store_true", help="for pretrained: fit, and average eight views")
    add("--weights", type=Path, metavar="FILE", help="for pretrained, from lpdip train")
    return group


def _total_variation(command: Parser) -> Any:
    group = command.add_argument_group("total variation")
    add = group.add_argument
    add("-p", "--p", type=values.exponent, help="the norm of the gradient, from 1 to inf")
    add(
        "--spacing",
        type=values.several(values.positive),
        help="along each axis to smooth, such as 2.2,1,1 (default: the file's voxel size)",
    )
    add("--skew", type=values.several(values.positive), help="a weight for each axis")
    add(
        "--channel-axis",
        metavar="AXIS",
        help="the axis of channels, or 'none' (default: as the file says; in NPY, a last 3 or 4)",
    )
    return group


def _running(command: Parser, cluster: bool = False) -> None:
    group = command.add_argument_group("running")
    group.add_argument("--device", default="auto", help="auto (the default), cpu or cuda[:N]")
    _seed(group)
    if cluster:
        group.add_argument(
            "--scheduler", metavar="ADDRESS", help="spread the work over this Dask cluster"
        )
