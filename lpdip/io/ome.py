"""OME-XML. A result gets its source's whole document, so wells, optics and regions are kept."""

import math
from collections.abc import Sequence
from typing import Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError

import numpy as np
import tifffile

from lpdip.io.files import Refused
from lpdip.io.picture import Picture
from lpdip.io.stacks import UNLABELLED, voxel_of

# OME's name for each NumPy type.
TYPES = {"float32": "float", "float64": "double", "bool": "bit"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32)
}
SECONDS = {"s": 1, "ms": 1e-3, "µs": 1e-6, "min": 60, "h": 3600}
MAX_PLANES = 2**20  # With planes of 32×32, these reach the limit on pixels.


def check_claims(xml: str) -> None:
    """Refuse a document that counts more planes, in any of its fields, than a file can have."""
    try:
        tree = minidom.parseString(xml)
    except ExpatError:  # tifffile then reads the pages without it
        return
    planes = 0.0
    for pixels in _named(tree, "Pixels"):
        data = _named(pixels, "TiffData")
        sizes = [float(pixels.getAttribute(f"Size{axis}") or 1) for axis in "ZCT"]
        counts = (x.getAttribute("PlaneCount") or x.getAttribute("NumPlanes") or 0 for x in data)
        planes += max(math.prod(sizes), sum(map(float, counts))) if data else 0
    if planes > MAX_PLANES:
        raise Refused(f"claims {planes:,.0f} planes; the limit is {MAX_PLANES:,}")


def describe(xml: str, series: Sequence[Any]) -> tuple[list[tuple[int, dict[str, Any]]], int]:
    """Match tifffile's `series` to the images of the document.

    Returns each series' image number and `Stack` fields, and the count of images with no series.
    """
    stored = [
        (number, pixels)
        for number, pixels in enumerate(_named(minidom.parseString(xml), "Pixels"))
        if _named(pixels, "TiffData")
    ]
    # tifffile keeps the images' order, and skips any whose files are missing.
    remaining, found = iter(stored), []
    for part in series:
        number, pixels = next(
            (number, pixels)
            for number, pixels in remaining
            if pixels.parentNode.getAttribute("Name") in (part.name, "")
            and int(pixels.getAttribute("SizeX")) == part.keyframe.imagewidth
        )
        channels = dict(zip(part.axes, part.shape, strict=True)).get("C", 1)
        found.append((number, _calibration(pixels, channels)))
    return found, len(stored) - len(found)


def _calibration(pixels: Any, channels: int) -> dict[str, Any]:
    """The `Stack` fields of one image, from its Pixels element."""
    get = pixels.getAttribute
    sizes = {
        axis: (float(get(f"PhysicalSize{axis}") or 0), get(f"PhysicalSize{axis}Unit") or "µm")
        for axis in "XYZ"
    }
    interval = float(get("TimeIncrement") or 0) * SECONDS.get(get("TimeIncrementUnit") or "s", 0)
    names = tuple(channel.getAttribute("Name") for channel in _named(pixels, "Channel"))
    if (repeats := len(names) // channels) > 1 and channels > 1:
        names = names[::repeats]  # A further axis, such as lifetime, is folded into each channel.
    names = names if any(names) else ()
    return voxel_of(sizes) | {"interval": interval or None, "channel_names": names}


def regridded(xml: str, factor: int) -> str:
    """The document for a crop, or for pixels `factor` times as dense, without its regions.

    Regions of interest are dropped because they would lie in the wrong place on the new grid.
    """
    tree = minidom.parseString(xml)
    for node in _named(tree, "ROI") + _named(tree, "ROIRef"):
        node.parentNode.removeChild(node)
    for pixels in _named(tree, "Pixels"):
        for name in filter(pixels.hasAttribute, ("PhysicalSizeX", "PhysicalSizeY")):
            pixels.setAttribute(name, str(float(pixels.getAttribute(name)) / factor))
    return tree.toxml()


def holds(picture: Picture) -> bool:
    """Whether OME-TIFF can hold the picture's type and axes."""
    return picture.pixels.dtype.name in TYPES and {"X", "Y"} <= set(picture.axes)


def document(pictures: Sequence[Picture]) -> tuple[bytes, list[np.ndarray]]:
    """The XML of a file, and each picture's pixels in the order of that file's pages."""
    origins = [picture.origin for picture in pictures]
    if all(origin.kind == "ome" for origin in origins):
        xml, numbers = origins[0].description, [origin.images for origin in origins]
        arrays = [picture.stored()[0] for picture in pictures]
    else:
        builder = tifffile.OmeXml()
        added = [_add_images(builder, picture) for picture in pictures]
        arrays, numbers = map(list, zip(*added, strict=True))
        xml = builder.tostring()

    tree = minidom.parseString(xml)
    root: Any = tree.documentElement
    root.setAttribute("Creator", pictures[0].metadata.software)
    if root.hasAttribute("UUID"):  # It identifies the source file. Only a set of files needs one.
        root.removeAttribute("UUID")
    # For each image's number: its first page, its count of pages, and its new attributes.
    places, page = {}, 0
    for picture, array, images in zip(pictures, arrays, numbers, strict=True):
        plane = math.prod(array.shape[-3 if picture.axes[-1] == "S" else -2 :])
        count = array.size // plane // len(images)
        sizes = dict(zip(picture.axes, map(str, picture.pixels.shape), strict=True))
        attributes = {"Type": TYPES[array.dtype.name], "SizeX": sizes["X"], "SizeY": sizes["Y"]}
        for number in images:
            places[number] = page, count, attributes
            page += count
    for number, pixels in enumerate(_named(tree, "Pixels")):
        if _named(pixels, "TiffData"):
            _point_to_pages(pixels, places.get(number))
    return tree.toxml("utf-8"), arrays


def _point_to_pages(pixels: Any, place: tuple[int, int, dict[str, str]] | None) -> None:
    """Update a Pixels element with its new `place` in the file, or mark it as having no pages."""
    old = _named(pixels, "TiffData")
    prefix = old[0].tagName.removesuffix("TiffData")
    new = pixels.ownerDocument.createElement(prefix + ("TiffData" if place else "MetadataOnly"))
    pixels.insertBefore(new, old[0])
    stale = set(old)
    pixels.childNodes[:] = [node for node in pixels.childNodes if node not in stale]
    if place:
        page, count, attributes = place
        new.setAttribute("IFD", str(page))
        new.setAttribute("PlaneCount", str(count))
        is_retyped = pixels.getAttribute("Type") != attributes["Type"]
        if is_retyped and pixels.hasAttribute("SignificantBits"):
            pixels.removeAttribute("SignificantBits")
        for name, value in attributes.items():
            pixels.setAttribute(name, value)
        for name, value in (("BigEndian", "false"), ("Interleaved", "true")):
            if pixels.hasAttribute(name):
                pixels.setAttribute(name, value)


def _add_images(builder: Any, picture: Picture) -> tuple[np.ndarray, tuple[int, ...]]:
    """Add to tifffile's `builder` a picture that did not come from an OME file.

    An axis that OME lacks is split into separate images. Returns the pixels in the order of the
    file's pages, and the numbers of the new images.
    """
    stack, axes = picture.metadata.stack, picture.axes
    if "Z" not in axes and sum(map(axes.count, UNLABELLED)) == 1:
        axes = "".join("Z" if letter in UNLABELLED else letter for letter in axes)
    order = np.argsort(["TZCYXS".find(letter) for letter in axes], kind="stable")
    pixels = picture.pixels.transpose(order)  # Axes that OME lacks come first.
    ome_axes = "".join(x for x in "TZCYXS" if x in axes)
    shape = pixels.shape[-len(ome_axes) :]
    sizes = dict(zip(ome_axes, shape, strict=True))
    planes = math.prod(sizes.get(letter, 1) for letter in "TZC")

    fields: dict[str, Any] = {"TimeIncrement": stack.interval} if stack.interval else {}
    for axis, size in stack.voxel.items():
        fields |= {f"PhysicalSize{axis}": size, f"PhysicalSize{axis}Unit": stack.unit}
    if len(stack.channel_names) == sizes.get("C", 1):
        names = ["".join(filter(str.isprintable, name)) for name in stack.channel_names]
        fields["Channel"] = {"Name": names}
    first = len(builder.images)
    # tifffile's stored shape: pages, separate samples, depth, height, width, interleaved samples.
    stored = (planes, 1, 1, sizes["Y"], sizes["X"], sizes.get("S", 1))
    for _ in range(pixels.size // math.prod(shape)):
        builder.addimage(pixels.dtype, shape, stored, axes=ome_axes, **fields)
    return pixels, tuple(range(first, len(builder.images)))


def _named(node: Any, name: str) -> list[Any]:
    """The elements of that name under `node`, whatever their namespace."""
    return list(node.getElementsByTagNameNS("*", name))
