"""Writing a linear DNG: demosaiced, but in the camera's own colours and not yet balanced."""

import itertools
import math
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile

from lpdip.io import depth, exif
from lpdip.io.camera.tags import BESIDE_PIXELS, code_of, fractions
from lpdip.io.colour import SRGB_TO_XYZ, Camera, camera_name, square_pixels
from lpdip.io.picture import Metadata, Picture
from lpdip_kernels.files import open_output, writing
from lpdip_kernels.host import in_threads, thread_count

WHITE = 65535  # Black is 0: RawTherapee 5.9 misreads any other black level in a linear DNG.
D65 = 21  # EXIF's LightSource code for standard daylight.
SRGB = 2  # DNG's PreviewColorSpace code for sRGB.
TILE = 256  # The side of a compressed tile, in pixels.
PREVIEW_SIDE = 1024  # The preview's longest side is at most this many pixels.
# For each tag that is newer than DNG 1.4, the x of the version 1.x that introduced it.
MINOR_VERSIONS = {
    **dict.fromkeys(("ColorMatrix3", "IlluminantData1", "IlluminantData2"), 6),
    **dict.fromkeys(("ProfileGainTableMap", "RGBTables"), 6),
    **dict.fromkeys(("ProfileGainTableMap2", "ProfileDynamicRange", "ProfileGroupName"), 7),
}


def write(path: Path, rgb: np.ndarray, camera: Camera, metadata: Metadata, overwrite: bool) -> None:
    """Write `rgb`, the (height, width, 3 or 1) restored readings of `camera`.

    With `overwrite`, `rgb` serves as scratch memory, and its values are lost. The file's first
    directory holds a preview and most of the tags, and a sub-directory holds the pixels.
    """
    preview = _preview(rgb, camera).repeat(3 // rgb.shape[2], axis=2)
    pixels = camera.normalise(rgb, rgb if overwrite else None)
    pixels = square_pixels(pixels.clip(0, 1, out=pixels), camera.pixel_aspect)
    make, model = (metadata.exif.get(name, "Unknown") for name in ("Make", "Model"))
    metadata = metadata.but(exif=metadata.exif | {"Make": make, "Model": model})
    tags = _tags(camera, metadata)
    is_colour = rgb.shape[2] == 3
    if camera.crop:
        # DNG gives a crop as (x, y), and `square_pixels` may have stretched either axis.
        stretch = np.divide(pixels.shape[1::-1], rgb.shape[1::-1])
        start, stop = np.array([(part.start, part.stop) for part in camera.crop[::-1]]).T * stretch
        tags["DefaultCropOrigin"] = ("I", 2, start.astype(int).tolist())
        tags["DefaultCropSize"] = ("I", 2, (stop - start).astype(int).tolist())

    def extratags(beside_pixels: bool) -> list[tuple]:
        names = (name for name in tags if (name in BESIDE_PIXELS) == beside_pixels)
        return [(code_of(name), *tags[name], True) for name in names]

    with writing(path) as draft:
        with (
            open_output(draft) as output,
            tifffile.TiffWriter(output, byteorder=camera.byte_order) as tiff,
        ):
            tiff.write(
                preview,
                compression="jpeg",
                rowsperstrip=len(preview),
                photometric="rgb",
                subfiletype=1,
                subifds=1,
                metadata=None,
                software=metadata.software,
                extratags=extratags(False) + exif.tiff_tags(metadata),
            )
            tiff.write(
                **_compressed(pixels if is_colour else pixels[..., 0], camera.is_float),
                # This becomes LINEAR_RAW below. If told so now, some releases of tifffile would
                # get the number of samples wrong.
                photometric="rgb" if is_colour else "minisblack",
                planarconfig="contig" if is_colour else None,
                subfiletype=0,
                metadata=None,
                software=False,
                extratags=extratags(True),
            )
        with tifffile.TiffFile(draft, mode="r+") as file:
            first: Any = file.pages.first
            photometric = first.pages[0].tags["PhotometricInterpretation"]
            pointer = first.tags["SubIFDs"]
            photometric.overwrite(tifffile.PHOTOMETRIC.LINEAR_RAW)
            pointer.overwrite(pointer.value, dtype=tifffile.DATATYPE.LONG)  # TIFF/EP wants LONG.
        exif.finish_tiff(draft, metadata)


def _tags(camera: Camera, metadata: Metadata) -> dict[str, tuple]:
    """The DNG's tags by name, each as (type, count, value) in tifffile's notation."""
    minor = max([4, *(MINOR_VERSIONS.get(name, 4) for name in camera.dng_tags)])
    # The oldest version that a reader must know: floats came with DNG 1.4, and opcodes with 1.3.
    reader_minor = 4 if camera.is_float else 3 if "OpcodeList3" in camera.dng_tags else 1
    colours = len(camera.balance)
    tags: dict[str, tuple] = {
        "Orientation": ("H", 1, metadata.orientation),
        "DNGVersion": ("B", 4, (1, minor, 0, 0)),
        "DNGBackwardVersion": ("B", 4, (1, reader_minor, 0, 0)),
        "UniqueCameraModel": ("s", 0, camera_name(metadata.exif).encode()),
        "WhiteLevel": ("H", colours, (1 if camera.is_float else WHITE,) * colours),
        "NoiseReductionApplied": fractions(1),
        "PreviewColorSpace": ("I", 1, SRGB),
    }
    if colours == 3:
        tags["AsShotNeutral"] = fractions(1 / camera.balance)
    if colours == 3 and "ColorMatrix1" not in camera.dng_tags:
        from_xyz = np.linalg.inv(SRGB_TO_XYZ @ camera.to_srgb) / camera.daylight[:, None]
        tags["ColorMatrix1"] = fractions(from_xyz, signed=True)
        tags["CalibrationIlluminant1"] = ("H", 1, D65)
    return tags | camera.dng_tags


def _compressed(pixels: np.ndarray, is_float: bool) -> dict[str, Any]:
    """The arguments with which `TiffWriter.write` stores `pixels` in compressed tiles.

    DNG allows Deflate for floats, and lossless JPEG for 16-bit integers.
    """
    # TIFF wants a multiple of 16, and LibRaw misreads a tile that is wider than the image.
    side = int(np.clip(pixels.shape[1] // 16 * 16, 16, TILE))
    if is_float:
        data = pixels.astype(np.float32, copy=False)
        return {
            "data": data,
            "tile": (side, side),
            "compression": "zlib",
            "predictor": tifffile.PREDICTOR.FLOATINGPOINT,
            "maxworkers": thread_count(),
        }
    counts = depth.fit(Picture(pixels, pixels.ndim == 3, white=1), None, np.uint16).pixels

    def encode(corner: tuple[int, ...]) -> bytes:
        tile = counts[corner[0] : corner[0] + side, corner[1] : corner[1] + side]
        padding = [(0, side - length) for length in tile.shape[:2]] + [(0, 0)]
        tile = np.pad(tile, padding[: tile.ndim], "edge")
        return bytes(imagecodecs.jpeg8_encode(tile, lossless=True, predictor=1, bitspersample=16))

    corners = list(itertools.product(*(range(0, length, side) for length in counts.shape[:2])))
    colour_space = "rgb" if counts.ndim == 3 else "gray"
    return {
        "data": iter(in_threads(encode, corners)),
        "shape": counts.shape,
        "dtype": counts.dtype,
        "tile": (side, side),
        "bitspersample": 16,
        "compression": "jpeg",
        "compressionargs": {"outcolorspace": colour_space, "lossless": True},
        "subsampling": (1, 1),
    }


def _preview(rgb: np.ndarray, camera: Camera) -> np.ndarray:
    """A small 8-bit sRGB image, shrunk by the means of blocks, and not turned upright."""
    small = rgb[camera.crop or ()]
    step = math.ceil(max(small.shape) / PREVIEW_SIDE)
    for axis in (0, 1):
        starts = np.arange(0, small.shape[axis], step)
        lengths = np.diff(starts, append=small.shape[axis]).astype(np.float32)
        small = np.add.reduceat(small, starts, axis) / np.expand_dims(lengths, (1 - axis, 2))
    return np.rint(255 * square_pixels(camera.develop(small), camera.pixel_aspect)).astype(np.uint8)
