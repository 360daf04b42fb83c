"""A mosaic from any kind of file, and its restored image back to a file."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lpdip.io import arrays, colour, defects, fits, images
from lpdip.io.files import FilePath, reading, suffix_of
from lpdip.io.levels import black_tile, subtract_black
from lpdip.io.picture import Metadata, Picture
from lpdip.sensor import CFA, as_noise


@dataclass(frozen=True, eq=False)
class MosaicFile:
    """A sensor's readings, with what their file says about them.

    Attributes
    ----------
    raw : ndarray
        The readings in their stored order and units, less any black level, and never clipped.
    cfa : CFA or None
        The filter array over `raw`, if the file or the caller named one.
    camera : Camera or None
        The levels, white balance and colour matrix of a camera raw file.
    metadata : Metadata
        EXIF tags and orientation, or the FITS header.
    white : float or None
        The value of full scale, where it is known.
    normalised : bool
        Whether `write` divides by `white`, as it does if the caller gave one.
    """

    raw: np.ndarray = field(repr=False)
    cfa: CFA | None = None
    camera: colour.Camera | None = None
    metadata: Metadata = field(default_factory=Metadata)
    white: float | None = None
    normalised: bool = False

    def mark_hot_pixels(self) -> int:
        """Set a camera file's hot pixels to NaN in `raw`, to be filled in, and count them."""
        if self.camera is None or self.cfa is None:
            return 0
        hot = defects.hot_pixels(self.raw, self.cfa, self.cfa.filters @ (1 / self.camera.balance))
        self.raw[hot] = np.nan
        return len(hot[0])

    def restore(self, demosaic: Callable[..., np.ndarray], **options: Any) -> np.ndarray:
        """`demosaic(self.raw, self.cfa, **options)`, helped by the camera's white balance.

        Every method expects greys to be common, and does better by some decibels if it is told
        which readings are grey. The result is still in the sensor's own, unbalanced colours.
        """
        if self.cfa is None:
            raise ValueError("the file does not name its filter array: give cfa")
        if self.camera is None:
            return demosaic(self.raw, self.cfa, **options)
        if options.get("sigma") is not None:
            options["sigma"] = as_noise(options["sigma"], self.cfa)
        gains = 1 / self.camera.balance
        rgb = demosaic(self.raw, CFA((self.cfa.filters * gains)[self.cfa.tile]), **options)
        rgb *= gains.astype(rgb.dtype)
        return rgb

    def check_output(self, path: FilePath, dtype: DTypeLike | None = None) -> None:
        """Raise now what `write` would raise after the work."""
        path = Path(path)
        if suffix_of(path) != ".dng":
            images.format_to_write(path, dtype)
            images.check_shape(path, self.raw.shape, 3)
        elif self.camera is None:
            raise ValueError("only a camera raw file has the colour data that a DNG needs")
        elif dtype is not None and np.dtype(dtype) != np.uint16:
            raise ValueError("a DNG file is always written with 16 bits")

    def write(
        self,
        path: FilePath,
        rgb: np.ndarray,
        linear: bool = False,
        dtype: DTypeLike | None = None,
        overwrite_rgb: bool = False,
    ) -> None:
        """Write the result of `restore` or `demosaic` upright, with this file's metadata.

        A camera's file is developed to 16-bit sRGB; with `linear`, to scene-linear floats with
        sRGB's primaries; or to a linear DNG. Other mosaics keep their units. `overwrite_rgb` saves
        the memory of a copy.
        """
        self.check_output(path, dtype)
        path, metadata, camera = Path(path), self.metadata, self.camera
        if np.shape(rgb) != (*self.raw.shape, 3):
            raise ValueError(f"rgb must have the shape {(*self.raw.shape, 3)}, not {np.shape(rgb)}")
        out = rgb if overwrite_rgb else None
        if camera and suffix_of(path) == ".dng":
            from lpdip.io import dng

            dng.write(path, camera.normalise(rgb, out), camera, metadata)
            return
        if camera:
            found = images.format_to_write(path)
            linear = linear or found is images.FITS
            rgb = colour.square_pixels(camera.develop(rgb, linear, out), camera.pixel_aspect)
            metadata = metadata.but(profile=colour.srgb_profile(linear))
            picture = Picture(rgb, True, white=1, metadata=metadata)
            if found.name == "TIFF" and not linear:
                dtype = dtype or np.uint16
        else:
            if metadata.header is not None:
                metadata = metadata.but(header=fits.without_pattern(metadata.header))
            picture = Picture(rgb, True, False, self.white, self.raw.dtype, metadata)
            if self.normalised and self.white:
                picture = Picture(np.divide(rgb, self.white, out), True, white=1, metadata=metadata)
        images.write_picture(path, picture, dtype)


def read_mosaic(
    path: FilePath,
    cfa: str | ArrayLike | CFA | None = None,
    black: ArrayLike | None = None,
    white: float | None = None,
    shape: tuple[int, int] | None = None,
    dtype: DTypeLike = "<u2",
) -> MosaicFile:
    """Read a mosaic from a camera raw file, a FITS file, a one-channel image or a sensor dump.

    Parameters
    ----------
    path : str or path
        The file.
    cfa : str, array_like or CFA, optional
        The filter array over the stored rows, in place of the file's own.
    black : float or array_like, optional
        The level to subtract, in place of the file's own: one value, or four for a 2×2 tile.
    white : float, optional
        The reading at which the sensor saturates, before black is subtracted.
    shape, dtype : optional
        The (height, width) and type of a dump with no header.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/dark.npy", np.uint16([[510, 513], [511, 512]]))
    ...     read_mosaic(f"{folder}/dark.npy", "RGGB", black=512).raw
    array([[-2.,  1.],
           [-1.,  0.]], dtype=float32)
    """
    path = Path(path)
    tile = None if black is None else black_tile(black)
    floor = 0.0 if tile is None else float(tile.max())
    if white is not None and not floor < white < np.inf:
        raise ValueError(f"white must be above the black level of {floor:g}, not {white}")
    if shape is None and suffix_of(path) in images.CAMERA_SUFFIXES:
        found = _read_camera(path, tile, white)
    else:
        found = _read_bare(path, shape, dtype, wants_cfa=cfa is None)
        if tile is not None:
            found = dataclasses.replace(found, raw=subtract_black(found.raw, tile))
        if white is not None:
            found = dataclasses.replace(found, white=white - floor, normalised=True)
    return found if cfa is None else dataclasses.replace(found, cfa=CFA(cfa))


def _read_camera(path: Path, black: np.ndarray | None, white: float | None) -> MosaicFile:
    from lpdip.io import camera

    advice = "; if it is a dump with no header, give --size" if suffix_of(path) == ".raw" else ""
    with reading(path, "known camera's raw", advice):
        raw, cfa, colours, metadata = camera.read(path, black, white)
    return MosaicFile(raw, cfa, colours, metadata, colours.white)


def _read_bare(
    path: Path, shape: tuple[int, int] | None, dtype: DTypeLike, wants_cfa: bool
) -> MosaicFile:
    if shape is None:
        picture = images.read_picture(path).opaque()
    else:
        with reading(path, "sensor dump"):
            picture = arrays.read_dump(path, shape, dtype)
    raw, header, cfa = picture.pixels, picture.metadata.header, None
    raw = raw[..., 0] if raw.shape[2:] == (1,) else raw
    if picture.has_channels and raw.ndim == 3:
        raise ValueError(
            f"{path} is a colour image, not a mosaic: `lpdip mosaic` makes a mosaic from it, "
            "and `lpdip denoise` denoises it"
        )
    if raw.ndim != 2:
        raise ValueError(f"{path} is not a mosaic: its shape is {raw.shape}, not (height, width)")
    if header is not None and wants_cfa:
        with reading(path, "FITS"):
            cfa = fits.filter_array(header, raw.shape)
    return MosaicFile(raw, cfa, None, picture.metadata, picture.white)
