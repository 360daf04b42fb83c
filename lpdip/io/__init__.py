"""Image, camera raw and FITS files. A codec is imported only when a file needs it."""

from lpdip.io.colour import Camera
from lpdip.io.images import (
    imread,
    imwrite,
    read_picture,
    read_pictures,
    write_picture,
    write_pictures,
)
from lpdip.io.mosaics import MosaicFile, read_camera, read_mosaic
from lpdip.io.picture import Metadata, Picture
from lpdip.io.stacks import Stack

__all__ = [
    "Camera",
    "Metadata",
    "MosaicFile",
    "Picture",
    "Stack",
    "imread",
    "imwrite",
    "read_camera",
    "read_mosaic",
    "read_picture",
    "read_pictures",
    "write_picture",
    "write_pictures",
]
