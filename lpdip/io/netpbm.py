"""PGM and PPM, through netpbmfile, which keeps the stored values whatever their maximum."""

import io
import re
from pathlib import Path

import numpy as np

from lpdip.io.files import Refused, require
from lpdip.io.limits import check_claim
from lpdip.io.picture import Metadata, Picture
from lpdip.io.stacks import Stack
from lpdip_kernels.files import open_output

# The gap before the header of a further binary image.
NEXT_IMAGE = re.compile(rb"\s*(?=P[4-7]\s)")


def read(path: Path) -> Picture:
    """Read every image of the file. Each has its own header, and netpbmfile expects only one."""
    netpbm = require("netpbmfile", "reading PGM and PPM")
    with netpbm.NetpbmFile(path) as file:
        check_claim((file.frames, file.height, file.width), 3 * file.depth * file.dtype.itemsize)
    data = path.read_bytes()
    images, whites = [], set()
    start = 0
    while start < len(data):
        header = netpbm.NetpbmFile(io.BytesIO(data[start : start + 4096]))
        bilevel = header.magicnumber in ("P1", "P4")
        row_bytes = -(-header.width // 8) if bilevel else header.width * header.dtype.itemsize
        length = header.dataoffset + header.height * row_bytes * header.depth
        following = NEXT_IMAGE.match(data, start + length)
        end = following.end() if following else len(data)
        pixels = netpbm.imread(io.BytesIO(data[start:end]))
        images.append(~pixels if bilevel else pixels)  # In a bilevel file, 1 is black.
        recorded = re.search(r"# lpdip.*, white (\d+)", header.header)
        whites.add(int(recorded[1]) if recorded else header.maxval)
        start = end
    if len({image.shape for image in images}) > 1 or len(whites) > 1:
        raise Refused(f"holds {len(images)} images of different sizes or depths: split it first")
    pixels = np.stack(images) if len(images) > 1 else images[0]
    colour = header.depth > 1
    is_sequence = pixels.ndim > (3 if colour else 2)
    stack = Stack("TYXS"[: pixels.ndim], durations=()) if is_sequence else Stack()
    return Picture(pixels, colour, white=whites.pop() or None, metadata=Metadata(stack=stack))


def write(path: Path, picture: Picture) -> None:
    pixels, comment = picture.pixels, picture.metadata.software
    top = np.iinfo(pixels.dtype).max
    maxval = picture.unusual_white or top
    # Readings through a clear filter may need 16 bits although white is 255. A maxval below 256
    # would mean 8 bits, so white is recorded in the comment instead.
    if maxval < 256 < top:
        maxval, comment = top, f"{comment}, white {maxval}"
    with open_output(path) as file:
        for image in pixels if len(picture.size) == 3 else [pixels]:
            encoded = io.BytesIO()  # netpbmfile always writes at the start of its file.
            require("netpbmfile", "writing PGM and PPM").imwrite(
                encoded,
                image if maxval == top else image.clip(0, maxval),
                magicnumber="P6" if picture.has_channels else "P5",
                maxval=maxval,
                comment=comment,
            )
            file.write(encoded.getvalue())
