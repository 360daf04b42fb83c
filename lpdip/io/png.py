"""PNG, through imagecodecs: Pillow would cut 16-bit colour to 8 bits."""

import zlib
from pathlib import Path

from PIL import Image, PngImagePlugin

from lpdip.io import exif
from lpdip.io.files import require
from lpdip.io.limits import check_claim
from lpdip.io.picture import Picture

HEADER_BYTES = 33  # the signature and the IHDR chunk


def read(path: Path) -> Picture:
    with PngImagePlugin.PngImageFile(path) as image:
        check_claim((image.height, image.width), 2 * len(image.getbands()))
        # The PNG class's own getexif would decode the pixels.
        metadata = exif.parse(Image.Image.getexif(image))
        metadata = metadata.but(profile=image.info.get("icc_profile"))
    pixels = require("imagecodecs", "reading PNG").png_decode(path.read_bytes())
    return Picture.of(pixels, metadata)


def write(path: Path, picture: Picture) -> None:
    codecs = require("imagecodecs", "writing PNG")
    # On photographs, a few percent larger than the defaults and several times as fast.
    quick = {"level": 1, "filter": codecs.PNG.FILTER.UP, "strategy": codecs.PNG.STRATEGY.RLE}
    encoded = memoryview(codecs.png_encode(picture.pixels, **quick))
    with open(path, "wb") as file:
        file.write(encoded[:HEADER_BYTES])
        PngImagePlugin.putchunk(file, b"eXIf", exif.block(picture.metadata))
        if profile := picture.metadata.profile:
            PngImagePlugin.putchunk(file, b"iCCP", b"profile\0\0" + zlib.compress(profile))
        file.write(encoded[HEADER_BYTES:])
