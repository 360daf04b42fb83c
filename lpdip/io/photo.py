"""JPEG and WebP. Pillow writes them and reads their metadata; imagecodecs decodes them sooner."""

from pathlib import Path
from typing import Any

from PIL import Image, JpegImagePlugin, WebPImagePlugin

from lpdip.io import exif
from lpdip.io.files import Refused, require, suffix_of
from lpdip.io.limits import check_claim
from lpdip.io.picture import Picture

END_OF_JPEG = b"\xff\xd9"
JPEG: dict[str, Any] = {"quality": 95, "subsampling": 0}
# Without loss, quality is only effort. The usual amount takes six times as long, to save 4%.
WEBP: dict[str, Any] = {"lossless": True, "exact": True, "quality": 0, "method": 1}


def read(path: Path) -> Picture:
    webp, codecs = suffix_of(path) == ".webp", require("imagecodecs", "reading JPEG and WebP")
    with open(path, "rb") as file:
        # Image.open would apply Pillow's limit on pixels, which real cameras exceed.
        image = (WebPImagePlugin.WebPImageFile if webp else JpegImagePlugin.JpegImageFile)(file)
        check_claim((image.height, image.width), 4)
        if image.mode == "CMYK":
            raise Refused("is CMYK: convert it to RGB first")
        scan = file.tell()
        metadata = exif.parse(image.getexif()).but(profile=image.info.get("icc_profile"))
    data = path.read_bytes()
    if webp:
        return Picture.of(codecs.webp_decode(data, index=0), metadata)
    if data.rfind(END_OF_JPEG, scan) < 0:  # the decoder would fill the rest with grey
        raise EOFError("its data stops before the end of the image")
    return Picture.of(codecs.jpeg8_decode(data), metadata)


def write(path: Path, picture: Picture) -> None:
    Image.fromarray(picture.pixels).save(
        path,
        exif=b"Exif\0\0" + exif.block(picture.metadata),
        icc_profile=picture.metadata.profile,
        **(WEBP if suffix_of(path) == ".webp" else JPEG),
    )
