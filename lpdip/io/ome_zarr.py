"""OME-Zarr 0.4 and 0.5 images, through zarr. Only a pyramid's full size is read and written.

An image is a folder of arrays, one for each level of its pyramid. Its *description* is the JSON
beside them: "multiscales" gives the axes and each level's scale, and "omero" the channels' names.
"""

import copy
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from lpdip.io.files import Refused, require
from lpdip.io.limits import check_claim
from lpdip.io.picture import Picture
from lpdip.io.stacks import UNLABELLED, Origin, Stack, voxel_of

# The type of each axis, in the order that the standard requires.
TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
SECONDS = {"second": 1, "millisecond": 1e-3, "microsecond": 1e-6, "minute": 60, "hour": 3600}
CHUNK = {"T": 1, "C": 1, "Z": 16, "Y": 256, "X": 256}  # This is 2 MiB of 16-bit voxels.


def opened(path: Path) -> tuple[Any, Picture]:
    """The array, unread; and its picture, with pixels of the right shape that take no memory."""
    group = require("zarr", "OME-Zarr").open_group(path, mode="r")
    ome = group.attrs.get("ome", group.attrs)
    if "multiscales" not in ome:
        if "bioformats2raw.layout" in ome and "0" in group and "1" not in group:
            return opened(path / "0")
        raise Refused("is not one finished image: in a plate or a set, name one, as in NAME/A/1/0")
    if "labels" in group:
        warnings.warn(f"{path}: its labels are left out", stacklevel=2)
    scales = ome["multiscales"][0]
    if (version := ome.get("version") or scales.get("version", "0.4")) not in ("0.4", "0.5"):
        raise Refused(f"is OME-Zarr {version}, and lpdip reads 0.4 and 0.5")
    level, axes = scales["datasets"][0], scales["axes"]
    array, letters = group[level["path"]], "".join(map(_letter, axes))
    if array.dtype.kind not in "buif" or not array.size or not letters.endswith("YX"):
        raise Refused(f"holds {array.dtype} of shape {array.shape} ({letters}), which is no image")
    steps = [*level["coordinateTransformations"], *scales.get("coordinateTransformations", ())]
    scale = np.prod([step["scale"] for step in steps if "scale" in step], axis=0).tolist()
    sizes = {n: (size, x.get("unit", "")) for n, size, x in zip(letters, scale, axes, strict=True)}
    step, unit = sizes.get("T", (0, ""))
    channels = ome.get("omero", {}).get("channels", ())
    description = {name: ome[name] for name in ("version", "omero") if name in ome}
    description["multiscales"] = [scales | {"datasets": [level | {"path": "0"}]}]
    stack = Stack(
        letters,
        interval=step * SECONDS.get(unit, 0) or None,
        channel_names=tuple(str(channel.get("label", "")) for channel in channels),
        origin=Origin("zarr", description=description),
        **voxel_of({axis: sizes[axis] for axis in "XYZ" if axis in sizes}),
    )
    return array, Picture.of_stack(np.broadcast_to(array.dtype.type(0), array.shape), stack)


def _letter(axis: dict[str, str]) -> str:
    """An axis that is neither space nor time is taken for channels. The standard allows one."""
    if axis.get("type", "space") == "space" and axis["name"].upper() in TYPES:
        return axis["name"].upper()
    return "T" if axis.get("type") == "time" else "C"


def read(path: Path) -> Picture:
    array, picture = opened(path)
    check_claim(picture.size, picture.channels * array.dtype.itemsize)
    return Picture.of_stack(array[...], picture.metadata.stack)


def regridded(ome: dict[str, Any], top: int, left: int, factor: int) -> dict[str, Any]:
    """The description for a grid that starts at (`top`, `left`), and is `factor` times as dense.

    A pixel's middle lies at its index times the scale, plus the translation.
    """
    ome = copy.deepcopy(ome)
    steps = ome["multiscales"][0]["datasets"][0]["coordinateTransformations"]
    scale = np.array(steps[0]["scale"], float)
    shift = np.array(steps[1]["translation"], float) if steps[1:] else 0 * scale
    shift[-2:] += scale[-2:] * (np.array([top, left]) + 0.5 / factor - 0.5)
    scale[-2:] /= factor
    steps[:] = _step("scale", scale.tolist()), _step("translation", shift.tolist())
    return ome


def _step(kind: str, values: list[float]) -> dict[str, Any]:
    return {"type": kind, kind: values}


def arranged(picture: Picture) -> tuple[np.ndarray, str]:
    """The pixels in the standard's order, and their axes."""
    # Samples and a spectrum become channels, and an unlabelled axis becomes depth.
    axes = picture.axes.translate(str.maketrans(f"SE{UNLABELLED}", "CCZZ"))
    if len(set(axes)) < len(axes) or not {*"YX"} <= set(axes) <= set(TYPES):
        raise ValueError(f"an OME-Zarr image cannot hold the axes {picture.axes}: use TIFF")
    order = "".join(letter for letter in TYPES if letter in axes)
    return picture.pixels.transpose([axes.index(letter) for letter in order]), order


def create(path: Path, picture: Picture, dtype: Any) -> Any:
    """An empty array for `picture`. No reader takes it for an image until `finish` is called."""
    (pixels, axes), ome = arranged(picture), _description(picture)
    zarr_format = 3 if "version" in ome else 2  # Only OME-Zarr 0.5 has its version at the top.
    group = require("zarr", "OME-Zarr").open_group(path, mode="w", zarr_format=zarr_format)
    group.attrs["unfinished"] = True
    layout: dict[str, Any] = {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
    if zarr_format == 3:
        layout = {"dimension_names": [axis["name"] for axis in ome["multiscales"][0]["axes"]]}
    chunks = np.minimum([CHUNK[letter] for letter in axes], pixels.shape).tolist()
    return group.create_array("0", shape=pixels.shape, dtype=dtype, chunks=chunks, **layout)


def reopened(path: Path) -> Any:
    """The array that `create` made."""
    return require("zarr", "OME-Zarr").open_array(path / "0", mode="r+")


def finish(path: Path, picture: Picture) -> None:
    """Give the array that `create` made its description, which makes it an image."""
    ome, group = _description(picture), require("zarr", "OME-Zarr").open_group(path, mode="r+")
    attributes = {"ome": ome} if "version" in ome else ome
    group.attrs.put(attributes | {"software": picture.metadata.software})


def write(path: Path, picture: Picture) -> None:
    create(path, picture, picture.pixels.dtype)[...] = arranged(picture)[0]
    finish(path, picture)


def _description(picture: Picture) -> dict[str, Any]:
    """The source's own, or else a new one of version 0.4, which most programs can read."""
    if picture.origin.kind == "zarr":
        return picture.origin.description
    (pixels, letters), stack = arranged(picture), picture.metadata.stack
    sizes = stack.voxel | ({"T": stack.interval} if stack.interval else {})
    axes = [{"name": letter.lower(), "type": TYPES[letter]} for letter in letters]
    for letter, axis in zip(letters, axes, strict=True):
        if letter in sizes and (letter == "T" or stack.unit != "pixel"):
            axis["unit"] = "second" if letter == "T" else "micrometer"
    steps = [_step("scale", [sizes.get(letter, 1.0) for letter in letters])]
    datasets = [{"path": "0", "coordinateTransformations": steps}]
    ome: dict[str, Any] = {"multiscales": [{"version": "0.4", "axes": axes, "datasets": datasets}]}
    if stack.channel_names:
        low, high = np.nan_to_num([np.nanmin(pixels), np.nanmax(pixels)]).astype(float).tolist()
        shown = {"color": "FFFFFF", "window": {"min": low, "max": high, "start": low, "end": high}}
        ome["omero"] = {"channels": [shown | {"label": name} for name in stack.channel_names]}
    return ome
