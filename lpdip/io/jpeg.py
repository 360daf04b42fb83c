"""What imageio does not tell of a JPEG: whether it is damaged, and what else it holds."""

import io
import re
import warnings
from pathlib import Path

from PIL import MpoImagePlugin

from lpdip.io.files import require

SIGNATURE = b"\xff\xd8\xff"
STRAY_BYTES = 8  # many sound files, from webcams above all, have a few before a marker


def check(path: Path, data: bytes) -> None:
    """Raise if libjpeg finds damage. Pillow silences those findings, and paints over the gap."""
    try:
        # At the smallest scale, which still decodes every code.
        require("simplejpeg", "reading JPEG").decode_jpeg(data, "GRAY", min_height=1, min_width=1)
    except ValueError as finding:
        stray = re.search(r"(\d+) extraneous bytes before marker 0x(\w\w)", str(finding))
        if stray and bytes(int(stray[1])) + bytes.fromhex(f"ff{stray[2]}") in data:
            return  # padding
        if stray and int(stray[1]) <= STRAY_BYTES:
            warnings.warn(f"{path} may be damaged ({finding})", stacklevel=2)
        elif re.search("Corrupt|Premature", str(finding)):  # the rest are harmless oddities
            raise


def warn_of_other_pictures(path: Path, data: bytes) -> None:
    """For a file of several pictures (MPO). Previews of the first are not worth a word."""
    with MpoImagePlugin.MpoImageFile(io.BytesIO(data)) as image:
        entries = image.mpinfo[0xB002][1:]  # type: ignore[index]
    if count := sum("Thumbnail" not in entry["Attribute"]["MPType"] for entry in entries):
        message = f"{path} holds {count} more picture(s), such as a second view; the first is read"
        warnings.warn(message, stacklevel=2)
