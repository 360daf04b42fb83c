"""The description that ImageJ and Fiji keep in a TIFF file."""

import re
from typing import Any

import numpy as np

from lpdip.io.picture import Picture, Resolution
from lpdip.io.stacks import voxel_of

ORDER = "TZCYXS"  # The only order of axes that ImageJ stores.
# These entries are kept in a binary tag, and so need no escaping.
BINARY = ("Info", "Labels", "Ranges", "LUTs", "Plot", "ROI", "Overlays", "Properties")
DISPLAY_RANGE = ("min", "max", "Ranges")  # These hold only while white is unchanged.
SECONDS = {"sec": 1, "s": 1, "ms": 1e-3, "msec": 1e-3, "min": 60, "hr": 3600}


def describe(entries: dict[str, Any], resolution: Resolution | None) -> dict[str, Any]:
    """The fields of a `Stack`, from the `entries` of ImageJ's description."""
    unit = str(entries.get("unit", "pixel"))
    across, down = resolution[:2] if resolution else (1, 1)
    # ImageJ leaves out a spacing of 1.
    sizes = {"X": 1 / across, "Y": 1 / down, "Z": abs(float(entries.get("spacing", 1)))}
    units = {axis: _unescaped(str(entries.get(f"{axis.lower()}unit", unit))) for axis in sizes}
    labels = np.ravel(entries.get("Labels", ())).tolist()
    channels = entries.get("channels", 1)
    return voxel_of({axis: (sizes[axis], units[axis]) for axis in sizes}) | {
        "interval": entries.get("finterval", 0) * SECONDS.get(entries.get("tunit", "s"), 0) or None,
        "channel_names": tuple(labels[:channels]) if channels > 1 else (),
    }


def holds(picture: Picture) -> bool:
    """Whether `picture` came from an ImageJ file, and still has a type that ImageJ reads."""
    types = ("uint8",) if picture.axes[-1] == "S" else ("uint8", "uint16", "int16", "float32")
    return picture.origin.kind == "imagej" and picture.pixels.dtype.name in types


def arranged(picture: Picture) -> tuple[np.ndarray, dict[str, Any]]:
    """The pixels in ImageJ's order, and the `metadata` that tifffile writes with them."""
    # An unlabelled sequence of pages (I) becomes depth, or time if there is a depth already.
    axes = picture.axes.replace("I", "T" if "Z" in picture.axes else "Z")
    pixels = picture.pixels.transpose(np.argsort([ORDER.index(letter) for letter in axes]))
    entries = {
        name: value if name in BINARY or not isinstance(value, str) else _escaped(value)
        for name, value in picture.origin.description.items()
        if name != "order" and (name not in DISPLAY_RANGE or picture.origin.white == picture.white)
    }
    return pixels, entries | {"axes": "".join(letter for letter in ORDER if letter in axes)}


def _escaped(text: str) -> str:
    """The description is ASCII, in which ImageJ spells µ as \\u00B5."""
    return "".join(each if each.isascii() else f"\\u{ord(each):04X}" for each in text)


def _unescaped(text: str) -> str:
    return re.sub(r"\\u([0-9A-Fa-f]{4})", lambda code: chr(int(code[1], 16)), text)
