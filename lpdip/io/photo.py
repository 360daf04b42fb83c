"""JPEG and WebP, through Pillow."""

from pathlib import Path

import numpy as np
from PIL import Image, JpegImagePlugin, WebPImagePlugin

from lpdip.io import exif
from lpdip.io.files import Refused, suffix_of
from lpdip.io.limits import check_claim
from lpdip.io.picture import Picture


def read(path: Path) -> Picture:
    # Image.open would apply Pillow's limit on pixels, which real cameras exceed.
    webp = suffix_of(path) == ".webp"
    with (WebPImagePlugin.WebPImageFile if webp else JpegImagePlugin.JpegImageFile)(path) as image:
        check_claim((image.height, image.width), 8)
        if image.mode == "CMYK":
            raise Refused("is CMYK: convert it to RGB first")
        metadata = exif.parse(image.getexif()).but(profile=image.info.get("icc_profile"))
        return Picture.of(np.array(image), metadata)


def write(path: Path, picture: Picture) -> None:
    Image.fromarray(np.ascontiguousarray(picture.pixels)).save(
        path,
        exif=b"Exif\0\0" + exif.block(picture.metadata),
        icc_profile=picture.metadata.profile,
        quality=95,
        subsampling=0,  # for JPEG
        lossless=True,  # for WebP
        exact=True,
    )
