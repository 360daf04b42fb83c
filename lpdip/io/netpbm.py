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

NEXT_IMAGE = re.compile(rb"\s*(?=P[4-7]\s)")


def read(path: Path) -> Picture:
    """A file may hold several images, each with its header. netpbmfile expects only one."""
    netpbm = require("netpbmfile", "reading PGM and PPM")
    with netpbm.NetpbmFile(path) as file:
        check_claim((file.frames, file.height, file.width), 3 * file.depth * file.dtype.itemsize)
    data = path.read_bytes()
    images, levels, start = [], set(), 0
    while start < len(data):
        header = netpbm.NetpbmFile(io.BytesIO(data[start : start + 4096]))
        bilevel = header.magicnumber in ("P1", "P4")
        row = -(-header.width // 8) if bilevel else header.width * header.dtype.itemsize
        following = NEXT_IMAGE.match(
            data, start + header.dataoffset + header.height * row * header.depth
        )
        end = following.end() if following else len(data)
        pixels = netpbm.imread(io.BytesIO(data[start:end]))
        images.append(~pixels if bilevel else pixels)  # there, 1 is black
        ours = re.search(r"# lpdip.*, white (\d+)", header.header)
        levels.add(int(ours[1]) if ours else header.maxval)
        start = end
    if len({image.shape for image in images}) > 1 or len(levels) > 1:
        raise Refused(f"holds {len(images)} images of different sizes or depths: split it first")
    pixels, colour = np.stack(images) if images[1:] else images[0], header.depth > 1
    stack = Stack("TYXS"[: pixels.ndim], durations=()) if pixels.ndim > 2 + colour else Stack()
    return Picture(pixels, colour, white=levels.pop() or None, metadata=Metadata(stack=stack))


def write(path: Path, picture: Picture) -> None:
    pixels, comment = picture.pixels, picture.metadata.software
    top = np.iinfo(pixels.dtype).max
    maxval = picture.unusual_white or top
    if maxval < 256 < top:  # readings through a clear filter, which go far above white
        maxval, comment = top, f"{comment}, white {maxval}"
    with open_output(path) as file:
        for image in pixels if len(picture.size) == 3 else [pixels]:
            encoded = io.BytesIO()  # netpbmfile always writes at the start of its file
            require("netpbmfile", "writing PGM and PPM").imwrite(
                encoded,
                image if maxval == top else image.clip(0, maxval),
                magicnumber="P6" if picture.has_channels else "P5",
                maxval=maxval,
                comment=comment,
            )
            file.write(encoded.getvalue())
