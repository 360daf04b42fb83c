"""JPEG and WebP, through Pillow. imagecodecs decodes WebP sooner, but hides a JPEG's faults."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, JpegImagePlugin, WebPImagePlugin

from lpdip.io import exif
from lpdip.io.files import Refused, require, suffix_of
from lpdip.io.limits import check_claim
from lpdip.io.picture import Picture

JPEG: dict[str, Any] = {"quality": 95, "subsampling": 0}
# Without loss, quality is only effort. The usual amount takes six times as long, to save 4%.
WEBP: dict[str, Any] = {"lossless": True, "exact": True, "quality": 0, "method": 1}


def read(path: Path) -> Picture:
    # Image.open would apply Pillow's limit on pixels, which real cameras exceed.
    webp = suffix_of(path) == ".webp"
    with (WebPImagePlugin.WebPImageFile if webp else JpegImagePlugin.JpegImageFile)(path) as image:
        check_claim((image.height, image.width), 8)
        if image.mode == "CMYK":
            raise Refused("is CMYK: convert it to RGB first")
        metadata = exif.parse(image.getexif()).but(profile=image.info.get("icc_profile"))
        if not webp:
            return Picture.of(np.array(image), metadata)
    decode = require("imagecodecs", "reading WebP").webp_decode
    return Picture.of(decode(path.read_bytes(), index=0), metadata)


def write(path: Path, picture: Picture) -> None:
    Image.fromarray(picture.pixels).save(
        path,
        exif=b"Exif\0\0" + exif.block(picture.metadata),
        icc_profile=picture.metadata.profile,
        **(WEBP if suffix_of(path) == ".webp" else JPEG),
    )
