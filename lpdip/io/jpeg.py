"""Two things that imageio does not report of a JPEG: damage, and further pictures."""

import io
import re
import warnings
from pathlib import Path

from PIL import MpoImagePlugin

from lpdip.io.files import require

SIGNATURE = b"\xff\xd8\xff"
# libjpeg's messages about faults in the compressed pixels. Its other messages are about harmless
# oddities of the header.
DAMAGE = re.compile(r"[Pp]remature end|bad (Huffman|arithmetic) code|instead of RST")
# Unused bytes after compressed pixels, which these markers follow: restart, end of image, start of
# scan, and Huffman table. The groups are the number of bytes and the marker.
LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(d[0-9a]|c4)")
MAX_LEFT_OVER = 8  # Webcams leave up to this many unused bytes in undamaged files.
MP_ENTRY = 0xB002  # The tag that lists the pictures of an MPO file (CIPA DC-007).


def check(path: Path, data: bytes) -> None:
    """Raise if libjpeg finds damage. Pillow hides libjpeg's warnings, and fills in the gap."""
    try:
        # The smallest scale is the quickest, and still decodes all of the compressed data.
        require("simplejpeg", "reading JPEG").decode_jpeg(data, "GRAY", min_height=1, min_width=1)
    except ValueError as error:
        if DAMAGE.search(str(error)):
            raise
        if not (left_over := LEFT_OVER.search(str(error))):
            return
        count, marker = int(left_over[1]), bytes.fromhex(f"ff{left_over[2]}")
        if b"\0" * count + marker in data:  # Unused bytes that are all zeros are only padding.
            return
        if count > MAX_LEFT_OVER:
            raise
        warnings.warn(f"{path} may be damaged ({error})", stacklevel=2)


def warn_of_other_pictures(path: Path, data: bytes) -> None:
    """Warn if a multi-picture (MPO) file holds more than the first picture and its thumbnails."""
    with MpoImagePlugin.MpoImageFile(io.BytesIO(data)) as image:
        entries = image.mpinfo[MP_ENTRY][1:]  # type: ignore[index]
    if count := sum("Thumbnail" not in entry["Attribute"]["MPType"] for entry in entries):
        message = f"{path} holds {count} more picture(s), such as a second view; the first is read"
        warnings.warn(message, stacklevel=2)
