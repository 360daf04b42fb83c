"""PGM and PPM, through netpbmfile, which keeps the stored values whatever their maximum."""

from pathlib import Path

from lpdip.io.files import require
from lpdip.io.limits import check_claim
from lpdip.io.picture import Picture


def read(path: Path) -> Picture:
    with require("netpbmfile", "reading PGM and PPM").NetpbmFile(path) as file:
        check_claim((file.frames, file.height, file.width), 2 * file.depth * file.dtype.itemsize)
        pixels = file.asarray()
        return Picture(pixels, has_channels=file.depth > 1, white=file.maxval or None)


def write(path: Path, picture: Picture) -> None:
    top = 255 if picture.pixels.dtype.itemsize == 1 else 65535
    maxval = int(picture.white or top)
    require("netpbmfile", "writing PGM and PPM").imwrite(
        path,
        picture.pixels if maxval == top else picture.pixels.clip(0, maxval),
        magicnumber="P6" if picture.has_channels else "P5",
        maxval=maxval,
        comment=picture.metadata.software,
    )
