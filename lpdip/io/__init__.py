"""Image, camera raw and FITS files. A codec is imported only when a file needs it."""

from lpdip.io.colour import Camera
from lpdip.io.images import imread, imwrite, read_picture, write_picture
from lpdip.io.mosaics import MosaicFile, read_mosaic
from lpdip.io.picture import Metadata, Picture

__all__ = [
    "Camera",
    "Metadata",
    "MosaicFile",
    "Picture",
    "imread",
    "imwrite",
    "read_mosaic",
    "read_picture",
    "write_picture",
]
