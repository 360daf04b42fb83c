"""Linear DNG: demosaiced, but in the camera's own colours and not yet balanced."""

from pathlib import Path

import numpy as np
import tifffile

from lpdip.io import depth, exif
from lpdip.io.colour import SRGB_TO_XYZ, Camera, square_pixels
from lpdip.io.picture import Metadata, Picture
from lpdip_kernels.files import writing

WHITE = 65535  # and black is zero: RawTherapee 5.9 misreads any other level in a linear DNG
D65 = 21  # as EXIF numbers its light sources
DENOMINATOR = 100_000


def write(path: Path, rgb: np.ndarray, camera: Camera, metadata: Metadata) -> None:
    """Write the result of `camera.normalise`, which is used up."""
    rgb = square_pixels(rgb.clip(0, 1, out=rgb), camera.pixel_aspect)
    pixels = depth.fit(Picture(rgb, True, white=1), None, np.uint16).pixels
    from_xyz = np.linalg.inv(SRGB_TO_XYZ @ camera.to_srgb) / camera.daylight[:, None]
    make, model = (metadata.exif.get(name, "Unknown") for name in ("Make", "Model"))
    metadata = metadata.but(exif=metadata.exif | {"Make": make, "Model": model})
    name = model if model.lower().startswith(make.lower()[:5]) else f"{make} {model}"
    tags = {
        "Orientation": ("H", 1, metadata.orientation),
        "DNGVersion": ("B", 4, (1, 4, 0, 0)),
        "DNGBackwardVersion": ("B", 4, (1, 1, 0, 0)),
        "UniqueCameraModel": ("s", 0, name.encode()),
        "WhiteLevel": ("H", 3, (WHITE,) * 3),
        "ColorMatrix1": ("2i", 9, _fractions(from_xyz)),
        "CalibrationIlluminant1": ("H", 1, D65),
        "AsShotNeutral": ("2I", 3, _fractions(1 / camera.balance)),
    }
    extratags = [(tifffile.TIFF.TAGS[tag], *entry, True) for tag, entry in tags.items()]
    with writing(path) as draft:
        tifffile.imwrite(
            draft,
            pixels,
            byteorder="<",
            photometric="rgb",  # tifffile's releases differ on how many samples linear raw has
            planarconfig="contig",
            subfiletype=0,
            metadata=None,
            software=metadata.software,
            extratags=extratags + exif.tiff_tags(metadata),
        )
        with tifffile.TiffFile(draft, mode="r+") as file:
            photometric = file.pages.first.tags["PhotometricInterpretation"]
            photometric.overwrite(tifffile.PHOTOMETRIC.LINEAR_RAW)
        exif.append_to_tiff(draft, metadata)


def _fractions(values: np.ndarray) -> list[int]:
    return [part for value in values.flat for part in (round(value * DENOMINATOR), DENOMINATOR)]
