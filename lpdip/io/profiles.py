"""ICC profiles: for developed images, and for files that name their colour space otherwise."""

import struct
import warnings
from typing import Any

from lpdip.io.files import require
from lpdip.io.picture import Metadata

# The CIE x and y chromaticities of white, red, green and blue.
SRGB = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
ADOBE_RGB = (0.3127, 0.329, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
ADOBE_GAMMA = 563 / 256  # About 2.2, exactly as Adobe RGB (1998) defines it.
SRGB_CODES = b"\x01\x0d\x00\x01"  # The body of a cICP chunk that means sRGB.
PNG_UNIT = 100_000  # The gAMA and cHRM chunks store their values times this.


def srgb(linear: bool = False, colour: bool = True) -> bytes | None:
    """The sRGB profile, or with `linear`, one that has sRGB's primaries and no curve.

    A grey image with the sRGB curve needs no profile, and gets None.
    """
    if linear:
        return _profile(SRGB, 1.0, colour)
    return _created("srgb") if colour else None


def adobe_rgb() -> bytes:
    return _profile(ADOBE_RGB, ADOBE_GAMMA, colour=True)


def outside_png(metadata: Metadata, colour: bool) -> bytes | None:
    """The ICC profile, if any, that tells another format what a PNG's colour chunks said."""
    chunks = metadata.colour
    if chunks.get("cICP", SRGB_CODES) != SRGB_CODES and not metadata.profile:
        message = "only PNG can keep this image's colour space (cICP); others will show it as sRGB"
        warnings.warn(message, stacklevel=2)
    if metadata.profile or "sRGB" in chunks or "cICP" in chunks:  # These outrank gAMA and cHRM.
        return metadata.profile
    gamma, chromaticities = 2.2, SRGB
    if exponent := int.from_bytes(chunks.get("gAMA", b"")):
        gamma = PNG_UNIT / exponent
    if len(chunks.get("cHRM", b"")) == 32:
        chromaticities = tuple(value / PNG_UNIT for value in struct.unpack(">8I", chunks["cHRM"]))
    difference = max(abs(a - b) for a, b in zip(chromaticities, SRGB, strict=True))
    is_nearly_srgb = abs(gamma - 2.2) < 0.03 and difference < 0.002
    return None if is_nearly_srgb else _profile(chromaticities, gamma, colour)


def _profile(chromaticities: tuple[float, ...], gamma: float, colour: bool) -> bytes:
    if not colour:
        return _created("gray", whitepoint=chromaticities[:2], gamma=gamma)
    return _created("rgb", whitepoint=chromaticities[:2], primaries=chromaticities[2:], gamma=gamma)


def _created(kind: str, **settings: Any) -> bytes:
    profile = require("imagecodecs", "a colour profile").cms_profile(kind, **settings)
    # Bytes 24 to 35 are the date of creation. It is fixed, so that one job always gives one file.
    return profile[:24] + struct.pack(">6H", 2000, 1, 1, 0, 0, 0) + profile[36:]
