"""Camera raw files: from what a decoder finds to readings that are linear and evenly lit."""

import warnings
from pathlib import Path

import numpy as np

from lpdip.io.camera import dng, libraw, opcodes, saturation
from lpdip.io.camera.frame import Frame
from lpdip.io.camera.tags import OVER_ACTIVE_AREA
from lpdip.io.colour import CLIPPED, Camera
from lpdip.io.files import Refused
from lpdip.io.picture import Metadata
from lpdip.sensor import CFA, Noise

SHADING_POINTS = 65  # along each side of the noise model's map
UNSTATED_IF_ZERO = ("ISOSpeedRatings", "ExposureTime", "FNumber", "FocalLength")


def read(
    path: Path, black: np.ndarray | None, white: float | None, balance: np.ndarray | None
) -> tuple[np.ndarray, CFA | None, Camera, Metadata, Noise]:
    """The readings as float32, and what is needed to restore and develop them.

    A monochrome or already demosaiced file has no filter array.
    """
    frame = (dng if dng.is_dng(path) else libraw).read(path, black, white)
    is_grey = len(frame.daylight) == 1
    if is_grey and balance is not None:
        raise Refused("is monochrome, so a white balance does not apply")
    if balance is None and frame.as_shot is None and not is_grey:
        message = f"{path.name} has no white balance, so daylight's is used: set one with --balance"
        warnings.warn(message, stacklevel=2)
    daylight = frame.daylight / frame.daylight.min()
    gains = frame.as_shot if balance is None and frame.as_shot is not None else daylight
    readings, shading = frame.readings, None
    levels = np.ones(len(gains))
    if frame.planes is not None:
        levels = saturation.measure(readings, frame.planes, frame.white, gains)
    if frame.opcodes:
        shading = _correct(frame, levels)

    from_srgb = frame.from_srgb / frame.from_srgb.sum(axis=1, keepdims=True)
    if len(gains) <= 3:
        cfa = None if frame.planes is None else CFA(np.eye(3)[frame.planes])
        to_srgb = np.linalg.inv(from_srgb)
        balance = gains if balance is None else balance / balance.min()
    else:  # four filters are four mixtures of three primaries: here, of balanced sRGB itself
        cfa, to_srgb = CFA((from_srgb / gains[:, None])[frame.planes]), np.eye(3)
        balance = np.ones(3) if balance is None else balance / balance.min()
        daylight, levels = np.ones(3), np.full(3, levels.min())
        saturation.whiten_highlights(readings, cfa, levels[0] * frame.white, balance)

    keeps_margins = any(name in frame.dng_tags for name in OVER_ACTIVE_AREA)
    kept = np.s_[:, :] if keeps_margins else frame.crop
    noise = _noise(frame, cfa, kept, shading, levels.min())
    readings, cfa = np.ascontiguousarray(readings[kept]), cfa and cfa[kept].shortest()
    camera = Camera(
        frame.white,
        levels,
        balance,
        daylight,
        to_srgb,
        frame.pixel_aspect,
        crop=frame.crop if keeps_margins else None,
        dng_tags=frame.dng_tags,
        is_float=frame.is_float,
        byte_order=frame.byte_order,
    )
    tags = frame.metadata.exif
    stated = {name: value for name, value in tags.items() if value or name not in UNSTATED_IF_ZERO}
    readings = readings[..., 0] if is_grey else readings
    return readings, cfa, camera, frame.metadata.but(exif=stated), noise


def _correct(frame: Frame, levels: np.ndarray) -> np.ndarray | None:
    """Apply the opcodes, and return the gain that each reading was given."""
    readings = frame.readings
    shading = opcodes.apply(frame.opcodes, readings, frame.planes, frame.white)
    if shading is not None and shading.min() < 1:  # a clipped reading must still look clipped
        ceiling = np.float32(levels.min() * frame.white)
        np.maximum(readings, ceiling, out=readings, where=readings >= CLIPPED * ceiling * shading)
    return shading


def _noise(
    frame: Frame,
    cfa: CFA | None,
    kept: tuple[slice, slice],
    shading: np.ndarray | None,
    ceiling: float,
) -> Noise:
    """What the file says of its noise, for each filter or channel, over the part that is kept."""
    planes = list(range(len(frame.daylight)))
    if cfa is not None and frame.planes is not None:
        planes = [frame.planes[site] for site in _first_sites(cfa)]
    slope = intercept = np.zeros(len(planes))
    if frame.noise_profile is not None:
        slope, intercept = frame.noise_profile.take(planes, axis=0, mode="clip").T
    if shading is not None and cfa is None:
        shading = _coarse(shading[kept])
    elif shading is not None and cfa is not None:
        down, across = cfa.tile.shape
        lattices = (shading[kept][y::down, x::across] for y, x in _first_sites(cfa[kept]))
        shading = np.dstack([_coarse(lattice) for lattice in lattices])
    return Noise(
        frame.white * np.sqrt(intercept),
        frame.white * slope,
        shading=shading,
        limits=(-np.inf, ceiling * frame.white),
    )


def _first_sites(cfa: CFA) -> list[tuple[int, ...]]:
    return [tuple(np.argwhere(cfa.tile == index)[0]) for index in range(len(cfa.filters))]


def _coarse(image: np.ndarray) -> np.ndarray:
    places = (
        np.linspace(0, side - 1, SHADING_POINTS).round().astype(int) for side in image.shape[:2]
    )
    return image[np.ix_(*places)]
