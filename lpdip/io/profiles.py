"""ICC profiles: for developed images, and for files that name their colour space otherwise."""

import struct
import warnings
from typing import Any

from lpdip.io.files import require
from lpdip.io.picture import Metadata

# The x and y of white, red, green and blue.
SRGB = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
ADOBE_RGB = (0.3127, 0.329, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
ADOBE_GAMMA = 563 / 256
SRGB_CODES = b"\x01\x0d\x00\x01"  # as a cICP chunk spells it
PNG_UNIT = 100_000


def srgb(linear: bool = False, colour: bool = True) -> bytes | None:
    """Or with `linear`, its primaries with no curve. Grey with the curve needs no profile."""
    return _profile(SRGB, 1.0, colour) if linear else _created("srgb") if colour else None


def adobe_rgb() -> bytes:
    return _profile(ADOBE_RGB, ADOBE_GAMMA, colour=True)


def outside_png(metadata: Metadata, colour: bool) -> bytes | None:
    """The profile that says in another format what a PNG's colour chunks said."""
    chunks = metadata.colour
    if chunks.get("cICP", SRGB_CODES) != SRGB_CODES and not metadata.profile:
        message = "only PNG can keep this image's colour space (cICP); others will show it as sRGB"
        warnings.warn(message, stacklevel=2)
    if metadata.profile or "sRGB" in chunks or "cICP" in chunks:  # each outranks the rest
        return metadata.profile
    gamma, places = 2.2, SRGB
    if exponent := int.from_bytes(chunks.get("gAMA", b"")):
        gamma = PNG_UNIT / exponent
    if len(chunks.get("cHRM", b"")) == 32:
        places = tuple(value / PNG_UNIT for value in struct.unpack(">8I", chunks["cHRM"]))
    usual = abs(gamma - 2.2) < 0.03 and all(
        abs(a - b) < 0.002 for a, b in zip(places, SRGB, strict=True)
    )
    return None if usual else _profile(places, gamma, colour)


def _profile(places: tuple[float, ...], gamma: float, colour: bool) -> bytes:
    if not colour:
        return _created("gray", whitepoint=places[:2], gamma=gamma)
    return _created("rgb", whitepoint=places[:2], primaries=places[2:], gamma=gamma)


def _created(kind: str, **settings: Any) -> bytes:
    profile = require("imagecodecs", "a colour profile").cms_profile(kind, **settings)
    # A fixed date of creation, so that the same job gives the same bytes.
    return profile[:24] + struct.pack(">6H", 2000, 1, 1, 0, 0, 0) + profile[36:]
