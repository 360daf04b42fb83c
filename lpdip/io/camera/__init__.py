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

SHADING_POINTS = 65  # The points along each side of the noise model's map of shading.
# Cameras write 0 for these tags when they do not know the value, as with a manual lens.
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
    readings = frame.readings
    clip_levels = np.ones(len(gains))  # Where each plane clips, as a fraction of white.
    if frame.planes is not None:
        clip_levels = saturation.measure(readings, frame.planes, frame.white, gains)
    shading = _correct(frame, clip_levels) if frame.opcodes else None

    from_srgb = frame.from_srgb / frame.from_srgb.sum(axis=1, keepdims=True)
    if len(gains) <= 3:
        cfa = None if frame.planes is None else CFA(np.eye(3)[frame.planes])
        to_srgb = np.linalg.inv(from_srgb)
        balance = gains if balance is None else balance / balance.min()
    else:
        # Four filters cannot each be a channel. Each is modelled as a mixture of balanced sRGB's
        # three primaries, so demosaicing gives sRGB directly.
        cfa, to_srgb = CFA((from_srgb / gains[:, None])[frame.planes]), np.eye(3)
        balance = np.ones(3) if balance is None else balance / balance.min()
        daylight, clip_levels = np.ones(3), np.full(3, clip_levels.min())
        saturation.whiten_highlights(readings, cfa, clip_levels[0] * frame.white, balance)

    keeps_margins = any(name in frame.dng_tags for name in OVER_ACTIVE_AREA)
    kept = np.s_[:, :] if keeps_margins else frame.crop
    noise = _noise(frame, cfa, kept, shading, clip_levels.min())
    readings, cfa = np.ascontiguousarray(readings[kept]), cfa and cfa[kept].shortest()
    camera = Camera(
        frame.white,
        clip_levels,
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


def _correct(frame: Frame, clip_levels: np.ndarray) -> np.ndarray | None:
    """Apply the opcodes, and return the gain that each reading was given."""
    readings = frame.readings
    shading = opcodes.apply(frame.opcodes, readings, frame.planes, frame.white)
    if shading is not None and shading.min() < 1:  # A dimmed reading must still look clipped.
        ceiling = np.float32(clip_levels.min() * frame.white)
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
    # A DNG's noise profile gives variance = slope * signal + intercept, with white at 1.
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
    """The (row, column) at which each filter first occurs in the tile."""
    return [tuple(np.argwhere(cfa.tile == index)[0]) for index in range(len(cfa.filters))]


def _coarse(image: np.ndarray) -> np.ndarray:
    """`image` sampled on an even grid of `SHADING_POINTS` a side, from edge to edge."""
    grids = (np.linspace(0, side - 1, SHADING_POINTS) for side in image.shape[:2])
    return image[np.ix_(*(grid.round().astype(int) for grid in grids))]
