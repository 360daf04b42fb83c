"""What imageio does not tell of a JPEG: whether it is damaged, and what else it holds."""

import io
import re
import warnings
from pathlib import Path

from PIL import MpoImagePlugin

from lpdip.io.files import require

SIGNATURE = b"\xff\xd8\xff"
# libjpeg's findings in the coded pixels. Its others are oddities of the header, and harmless.
DAMAGE = re.compile(r"[Pp]remature end|bad (Huffman|arithmetic) code|instead of RST")
LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(d[0-9a]|c4)")
FEW_BYTES = 8  # webcams leave this many over in sound files


def check(path: Path, data: bytes) -> None:
    """Raise if libjpeg finds damage. Pillow silences those findings, and paints over the gap."""
    try:
        # At the smallest scale, which still decodes every code.
        require("simplejpeg", "reading JPEG").decode_jpeg(data, "GRAY", min_height=1, min_width=1)
    except ValueError as finding:
        if DAMAGE.search(str(finding)):
            raise
        left = LEFT_OVER.search(str(finding))
        if not left or bytes(int(left[1])) + bytes.fromhex(f"ff{left[2]}") in data:  # padding
            return
        if int(left[1]) > FEW_BYTES:
            raise
        warnings.warn(f"{path} may be damaged ({finding})", stacklevel=2)


def warn_of_other_pictures(path: Path, data: bytes) -> None:
    """For a file of several pictures (MPO). Previews of the first are not worth a word."""
    with MpoImagePlugin.MpoImageFile(io.BytesIO(data)) as image:
        entries = image.mpinfo[0xB002][1:]  # type: ignore[index]
    if count := sum("Thumbnail" not in entry["Attribute"]["MPType"] for entry in entries):
        message = f"{path} holds {count} more picture(s), such as a second view; the first is read"
        warnings.warn(message, stacklevel=2)
