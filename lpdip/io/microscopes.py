"""Microscope makers' files: Zeiss CZI, Nikon ND2 and Leica LIF, each through its own library."""

import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from lpdip.io import geotiff
from lpdip.io.files import require
from lpdip.io.limits import check_claim
from lpdip.io.picture import Picture
from lpdip.io.stacks import Stack, voxel_of

ORDER = "RETCZYXS"  # A picture's axes, with the letters of `Stack`, in the order that OME prefers.
SPECTRA = {"λ": "E", "Λ": "E"}  # These are liffile's axes of emission and excitation.


def read(path: Path) -> list[Picture]:
    return {".czi": _czi, ".nd2": _nd2, ".lif": _lif}[path.suffix.lower()](path)


def _labelled(pixels: np.ndarray, axes: Any, **calibration: Any) -> Picture:
    """A picture from a name for each axis. Positions, tiles and views become separate images."""
    kept = [(name, n) for name, n in zip(axes, pixels.shape, strict=True) if n > 1 or name in "YX"]
    letters = [name if name in ORDER else SPECTRA.get(name, "R") for name, _ in kept]
    pixels = pixels.reshape([length for _, length in kept])
    order = np.argsort([ORDER.index(letter) for letter in letters], kind="stable")
    stack = Stack("".join(np.take(letters, order)), **calibration)
    return Picture.of_stack(pixels.transpose(order), stack)


def _czi(path: Path) -> list[Picture]:
    """A picture for each scene, with its tiles put together."""
    scenes: dict[Any, list[Any]] = defaultdict(list)  # Each tile's plane and rectangle.

    def note(_: int, block: Any) -> bool:
        plane, box = block.coordinate.to_dict(), block.logicalRect
        scenes[plane.pop("S", None)].append((plane, (box.x, box.y, box.w, box.h)))
        return True

    with require("pylibCZIrw.czi", "a CZI file").open_czi(str(path)) as file:
        file.enumerate_subblocks_subset(note, only_layer0=True)
        xml = ElementTree.fromstring(file.raw_metadata)
        sizes = {
            item.get("Id", ""): (float(item.findtext("Value") or 0), "m")
            for item in xml.iterfind("Metadata/Scaling/Items/Distance")
        }
        axes = "Metadata/Information/Image/Dimensions"
        calibration = voxel_of(sizes) | {
            "interval": float(xml.findtext(f"{axes}/T/Positions/Interval/Increment") or 0) or None,
            "channel_names": tuple(x.get("Name", "") for x in xml.iterfind(f"{axes}/Channels/*")),
        }
        return [_czi_scene(file, scene, scenes[scene], calibration) for scene in sorted(scenes)]


def _czi_scene(file: Any, scene: int | None, tiles: list[Any], calibration: Any) -> Picture:
    """One scene's picture. Wherever no tile was recorded, the pixels are missing.

    Each of `tiles` is a plane, such as {"Z": 3, "C": 0}, and a rectangle (x, y, width, height).
    """
    places = np.array([place for _, place in tiles])
    corner = places[:, :2].min(axis=0)
    width, height = ((places[:, :2] + places[:, 2:]).max(axis=0) - corner).tolist()
    indices = {axis: sorted({plane[axis] for plane, _ in tiles}) for axis in tiles[0][0]}
    shape = (*map(len, indices.values()), height, width)
    check_claim(shape, 8)
    missing, planes = np.ones((*shape, 1), bool), []
    for plane, (x, y, across, down) in tiles:
        at = tuple(indices[axis].index(plane[axis]) for axis in indices)
        left, top = (x, y) - corner
        missing[at][top : top + down, left : left + across] = False
    for at in np.ndindex(shape[:-2]):
        plane = {axis: indices[axis][index] for axis, index in zip(indices, at, strict=True)}
        planes.append(file.read((*corner.tolist(), width, height), plane, scene))
    pixels = np.stack(planes).reshape(*shape, -1)[..., ::-1]  # Colour is stored blue first.
    missing = np.broadcast_to(missing, pixels.shape)
    picture, mask = (_labelled(x, [*indices, *"YXS"], **calibration) for x in (pixels, missing))
    return geotiff.masked(picture, mask.pixels)


def _nd2(path: Path) -> list[Picture]:
    with require("nd2", "an ND2 file").ND2File(path) as file:
        check_claim(file.shape, file.dtype.itemsize)
        channels, pixels = file.metadata.channels, file.asarray()
        volume = channels[0].volume
        sizes = zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True)
        times = [loop.parameters for loop in file.experiment if loop.type == "TimeLoop"]
        picture = _labelled(
            pixels[..., ::-1] if file.is_rgb else pixels,  # Colour is stored blue first.
            file.sizes,
            voxel={axis: size for axis, size, is_known in sizes if is_known},
            interval=next(((x.periodMs or x.periodDiff.avg) / 1000 for x in times), 0) or None,
            channel_names=tuple(each.channel.name for each in channels),
        )
    return [picture]


def _lif(path: Path) -> list[Picture]:
    """A picture for each image of the project."""
    with require("liffile", "a LIF file").LifFile(path) as file:
        images = [x for x in file.images if not x.is_flim and len({*x.dims} & {*"ZYX"}) > 1]
        if left := len(file.images) - len(images):
            message = f"{path.name}: {left} item(s) of lifetime data or line scans are left out"
            warnings.warn(message, stacklevel=2)
        return list(map(_lif_image, images))


def _lif_image(image: Any) -> Picture:
    check_claim(image.shape, image.dtype.itemsize)
    # In a section through the depth, the rows run along Z.
    names = {axis: "Y" if axis == "Z" and "Y" not in image.dims else axis for axis in image.dims}
    steps = {names[axis]: abs(float(at[1] - at[0])) for axis, at in image.coords.items()}
    voxel = voxel_of({axis: (steps[axis], "m") for axis in "XYZ" if axis in steps})
    return _labelled(image.asarray(), names.values(), interval=steps.get("T"), **voxel)
