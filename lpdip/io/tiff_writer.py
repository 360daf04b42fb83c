"""Writing TIFF, in the dialect that the picture came in: plain, OME or ImageJ."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from lpdip.io import exif, geotiff, imagej, ome
from lpdip.io.picture import RGB, Picture, contiguous
from lpdip.strips import strips
from lpdip_kernels.files import open_output

# The bytes of pixels that fit in a classic TIFF file of 4 GiB, with room left for its directories.
MAX_CLASSIC_BYTES = 2**32 - 2**25
# What one call of `TiffWriter.write` takes: a picture, its pixels in the file's order, and options.
Series = tuple[Picture, np.ndarray, dict[str, Any]]


def write(path: Path, *pictures: Picture) -> None:
    first, name = pictures[0], path.name.lower()
    if first.pixels.ndim < 2:
        raise ValueError("a TIFF file cannot hold a 1-D signal: use NPY")
    asks_for_ome = name.rpartition(".")[0].endswith(".ome")
    as_imagej = not asks_for_ome and not pictures[1:] and imagej.holds(first)
    series: list[Series]
    if as_imagej:
        pixels, entries = imagej.arranged(first)
        series = [(first, pixels, {"metadata": entries})]
    elif (asks_for_ome or _needs_ome(first)) and all(map(ome.holds, pictures)):
        xml, arrays = ome.document(pictures)
        series = [(*each, {"metadata": None}) for each in zip(pictures, arrays, strict=True)]
        series[0][2]["description"] = xml
    else:
        series = _plain(pictures)

    # ImageJ does not read BigTIFF, and instead lets a classic file run past 4 GiB.
    is_large = sum(picture.pixels.nbytes for picture in pictures) > MAX_CLASSIC_BYTES
    big = (is_large and not as_imagej) or name.endswith((".btf", ".tf2", ".tf8"))
    dialect: dict[str, Any] = {"bigtiff": big, "ome": False, "imagej": as_imagej}
    with open_output(path) as file, tifffile.TiffWriter(file, byteorder="<", **dialect) as writer:
        for index, (picture, pixels, options) in enumerate(series):
            options = _options(picture, as_imagej) | options
            if index == 0:
                options["extratags"] += exif.tiff_tags(first.metadata)
            # tifffile copies what it writes, so it gets strips. Booleans must be one array, though.
            data: Any = (contiguous(pixels[rows]) for rows in strips(pixels.shape))
            data = pixels if pixels.dtype == bool else data
            writer.write(data, shape=pixels.shape, dtype=pixels.dtype.name, **options)
    exif.finish_tiff(path, first.metadata)


def _needs_ome(picture: Picture) -> bool:
    """Whether the picture has a calibration or channel names that a plain TIFF would lose."""
    stack = picture.metadata.stack
    calibrated = stack.unit != "pixel" and bool(stack.voxel)
    return stack.origin.kind == "ome" or calibrated or bool(stack.channel_names or stack.interval)


def _plain(pictures: Sequence[Picture]) -> list[Series]:
    """A series for each separate image, in the order that the source file had them.

    Each has tifffile's JSON description, which records its axes and keeps any other entries.
    """
    numbered = []
    for picture in pictures:
        (pixels, axes), origin = picture.stored(), picture.origin
        parts = list(pixels) if axes[0] == "R" else [pixels]
        has_notes = origin.kind == "shaped" and len(origin.images) == len(parts)
        for index, part in enumerate(parts):
            number = origin.images[index] if has_notes else 0
            notes = origin.description[number] if has_notes else {}
            notes = {name: notes[name] for name in notes if name not in ("shape", "truncated")}
            notes["axes"] = axes.removeprefix("R")
            # For a lone photograph, photo managers would show the note as a caption.
            is_plane = axes == ("YXS" if picture.channels > 1 else "YX")
            lone = is_plane and len(notes) == len(pictures) == 1
            numbered.append((number, (picture, part, {"metadata": None if lone else notes})))
    return [series for _, series in sorted(numbered, key=lambda entry: entry[0])]


def _options(picture: Picture, as_imagej: bool) -> dict[str, Any]:
    """The arguments of `TiffWriter.write` that say what the samples mean, and the metadata."""
    metadata = picture.metadata
    options: dict[str, Any] = {"iccprofile": metadata.profile, "software": metadata.software}
    options |= {"photometric": "rgb" if picture.is_rgb else "minisblack"}
    if picture.axes[-1] == "S" and picture.channels > 1:
        rgb = picture.is_rgb or picture.origin.options.get("photometric") == RGB
        unnamed = picture.channels - picture.has_alpha - (3 if rgb else 1)
        alpha = "assocalpha" if picture.premultiplied else "unassalpha"
        extras = ["unspecified"] * unnamed + ([alpha] if picture.has_alpha else [])
        options |= {"planarconfig": "contig", "extrasamples": extras}
    if resolution := metadata.resolution:
        options |= {"resolution": resolution[:2], "resolutionunit": resolution.unit}
    options |= picture.origin.options
    if not as_imagej and picture.origin.kind == "imagej" and picture.axes[-1] != "S":
        # Only ImageJ takes a palette as a way to display values. Others would read it as colours.
        options |= {"photometric": "minisblack", "colormap": None}
    white = [("WhiteLevel", "I", 1, picture.unusual_white, True)] if picture.unusual_white else []
    return options | {"extratags": geotiff.tiff_tags(metadata.geo) + white}
