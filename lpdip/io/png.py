"""What imageio does not do for PNG: checksums, colour chunks, and 16 bits with several channels."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import PngImagePlugin

from lpdip.io.files import require

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOUR_CHUNKS = ("gAMA", "cHRM", "sRGB", "cICP")
HEADER_BYTES = 33  # The length of the signature and the IHDR chunk.
DEPTH, COLOUR_TYPE = 24, 25  # The offsets of those two fields in the file.


def notes(data: bytes) -> dict[str, bytes]:
    """The colour and EXIF chunks by name, whether they come before or after the pixels.

    Raises if any chunk is damaged. Pillow does not check the chunks that hold the pixels.
    """
    return {name: body for name, body in _chunks(data) if name in (*COLOUR_CHUNKS, "eXIf")}


def _chunks(data: bytes) -> Iterator[tuple[str, bytes]]:
    file = io.BytesIO(data)
    file.seek(len(SIGNATURE))
    stream, name = PngImagePlugin.ChunkStream(file), b""
    while name != b"IEND":
        name, _, length = stream.read()
        stream.crc(name, body := file.read(length))
        yield name.decode(), body


def is_beyond_pillow(data: bytes, transparent: bool) -> bool:
    """Whether Pillow would misread this file.

    It cuts 16-bit colour to 8 bits, and matches a `transparent` grey level only at 8 bits.
    """
    grey = data[COLOUR_TYPE] == 0
    return (transparent and data[DEPTH] != 8) if grey else data[DEPTH] == 16


def decode(data: bytes) -> np.ndarray:
    return require("imagecodecs", "reading a 16-bit colour PNG").png_decode(data)


def encode(pixels: np.ndarray, template: bytes) -> bytes:
    """A PNG of 16-bit `pixels`, with the metadata of the PNG `template`."""
    codecs = require("imagecodecs", "writing a 16-bit colour PNG")
    # On photographs, a few percent larger than the defaults and several times as fast.
    quick = {"level": 1, "filter": codecs.PNG.FILTER.UP, "strategy": codecs.PNG.STRATEGY.RLE}
    encoded, file = memoryview(codecs.png_encode(pixels, **quick)), io.BytesIO()
    file.write(encoded[:HEADER_BYTES])
    for name, body in _chunks(template):
        if name not in ("IHDR", "IDAT", "IEND"):
            PngImagePlugin.putchunk(file, name.encode(), body)
    file.write(encoded[HEADER_BYTES:])
    return file.getvalue()
