"""A mosaic from any kind of file, and its restored image back to a file."""

import dataclasses
import inspect
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lpdip import checks
from lpdip.io import arrays, colour, fits, formats, geometry, images, profiles
from lpdip.io.files import FilePath, reading, suffix_of
from lpdip.io.levels import black_tile, subtract_black
from lpdip.io.picture import Metadata, Picture
from lpdip.sensor import CFA, Noise, as_noise, estimate_noise, find_defects

NOT_A_MOSAIC = "is not a colour mosaic: it is monochrome, or already demosaiced"


@dataclass(frozen=True, eq=False)
class MosaicFile:
    """A sensor's readings, with what their file says about them.

    Attributes
    ----------
    raw : ndarray
        The readings in their stored order and units, less any black level, and never clipped.
        A camera's are cropped, corrected for shading, and NaN where the file calls them bad.
        Those of an already demosaiced camera file are (height, width, 3).
    cfa : CFA or None
        The filter array over `raw`, if the file or the caller named one.
    camera : Camera or None
        The levels, white balance and colour matrix of a camera raw file.
    metadata : Metadata
        EXIF tags and orientation, or the FITS header.
    white : float or None
        The value of full scale, where it is known.
    normalised : bool
        Whether `write` divides by `white`, as it does if `read_mosaic` was given a white.
    noise : Noise or None
        What a camera raw file says of its noise: the shading, the ceiling, and any profile.
    balance : ndarray or None
        The caller's gains for a mosaic with no `camera`, which `write` applies to the result.
    """

    raw: np.ndarray = field(repr=False)
    cfa: CFA | None = None
    camera: colour.Camera | None = None
    metadata: Metadata = field(default_factory=Metadata)
    white: float | None = None
    normalised: bool = False
    _: KW_ONLY
    noise: Noise | None = None
    balance: np.ndarray | None = None

    @property
    def is_mosaic(self) -> bool:
        """False for a monochrome or already demosaiced camera file, which needs only denoising."""
        return self.cfa is not None or self.camera is None

    @property
    def bands(self) -> int:
        """The channels of the restored image."""
        if self.cfa is not None:
            return self.cfa.bands
        return len(self.camera.balance) if self.camera else 3

    @property
    def multipliers(self) -> np.ndarray | None:
        """The white balance, whether the camera's or the caller's, as `balance=` takes it."""
        return self.camera.balance if self.camera else self.balance

    def estimate_noise(
        self, *, sigma: Any = None, gain: Any = None, assume_noise: bool = False
    ) -> Noise:
        """`lpdip.estimate_noise` of the readings, starting from what the file says."""
        axis = -1 if self.raw.ndim == 3 else None
        return estimate_noise(
            self.raw,
            self.cfa,
            channel_axis=axis,
            sigma=sigma,
            gain=gain,
            known=self.noise,
            assume_noise=assume_noise,
        )

    def mark_hot_pixels(self) -> int:
        """Set a camera's defects to NaN in `raw`, and count them. `demosaic` finds them too."""
        if self.camera is None or self.cfa is None:
            return 0
        # Defects are sought against neighbours of other colours, so a grey must read alike in all.
        balanced = self.cfa.with_filters(self.cfa.filters / self.camera.balance)
        defects = find_defects(self.raw, balanced, self.estimate_noise())
        self.raw[defects] = np.nan
        return int(defects.sum())

    def cropped(self, crop: geometry.Crop) -> "MosaicFile":
        """A part of the picture, with the filter array, noise and coordinates of that part."""
        camera_crop = self.camera and self.camera.crop
        file = self._part(*camera_crop) if camera_crop else self
        return file._part(*crop.within(file.raw.shape[:2], self.metadata.orientation))

    def _part(self, rows: slice, columns: slice) -> "MosaicFile":
        raw = self.raw[rows, columns]
        whole = Picture(self.raw, metadata=self.metadata)
        return dataclasses.replace(
            self,
            raw=raw,
            cfa=self.cfa and self.cfa.for_shape(self.raw.shape)[rows, columns],
            camera=self.camera and _without_geometry(self.camera),
            metadata=geometry.regridded(whole, raw, rows.start, columns.start).metadata,
            noise=self.noise and self.noise.crop(self.raw.shape, rows, columns),
        )

    def restore(self, demosaic: Callable[..., Any], **options: Any) -> Any:
        """`demosaic(self.raw, self.cfa, **options)`, told of the file's noise and white balance.

        The noise is passed as `sigma=` and the balance as `balance=`, if the function takes those
        keywords and `options` does not set them. If `options` gives a number for `sigma`, the file
        still supplies the shading and the ceiling. The result is in the sensor's own, unbalanced
        colours.
        """
        if not self.is_mosaic:
            raise ValueError(f"the file {NOT_A_MOSAIC}: give its raw to lpdip.denoise")
        if self.cfa is None:
            raise ValueError("the file does not name its filter array: give cfa")
        sigma = options.get("sigma")
        if self.noise is not None and _takes(demosaic, "sigma"):
            if sigma is None:
                options["sigma"] = self.estimate_noise()
            elif not isinstance(sigma, Noise) and np.ndim(sigma) < 2:
                # A number, or one for each colour, replaces the file's read and shot noise.
                levels = as_noise(sigma, self.cfa).sigma
                options["sigma"] = dataclasses.replace(self.noise, sigma=levels, gain=0)
        if options.get("balance") is None and _takes(demosaic, "balance"):
            options["balance"] = self.multipliers
        return demosaic(self.raw, self.cfa, **options)

    def check_output(self, path: FilePath, dtype: DTypeLike | None = None) -> None:
        """Raise now what `write` would raise after the work."""
        path = Path(path)
        is_not_rgb = self.is_mosaic and self.bands != 3
        if is_not_rgb and self.multipliers is not None:
            raise ValueError(f"a white balance is for three bands, and the array has {self.bands}")
        if suffix_of(path) != ".dng":
            if is_not_rgb and formats.format_to_write(path).channels is not None:
                raise ValueError(
                    f"{path.name} cannot hold {self.bands} bands: use TIFF, FITS or NPY"
                )
            formats.format_to_write(path, dtype)
            formats.check_shape(path, self.raw.shape[:2], self.bands)
        elif self.camera is None:
            raise ValueError("only a camera raw file has the colour data that a DNG needs")
        elif dtype is not None and np.dtype(dtype) not in (np.uint16, np.float32):
            raise ValueError("a DNG file holds 16 bits or floats")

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
        sRGB's primaries, as FITS always is; or to a linear DNG. Other mosaics keep their units.
        `overwrite_rgb` saves the memory of a copy.
        """
        self.check_output(path, dtype)
        path, metadata, camera = Path(path), self.metadata, self.camera
        shape = (*self.raw.shape, self.bands) if self.is_mosaic else self.raw.shape
        if np.shape(rgb) != shape:
            raise ValueError(f"rgb must have the shape {shape}, not {np.shape(rgb)}")
        rgb = np.atleast_3d(rgb)
        if camera and suffix_of(path) == ".dng":
            from lpdip.io.camera import linear_dng

            if dtype is not None:
                camera = dataclasses.replace(camera, is_float=np.dtype(dtype).kind == "f")
            linear_dng.write(path, rgb, camera, metadata, overwrite_rgb)
            return
        found = formats.format_to_write(path)
        picture = self.picture(rgb, linear or found is formats.FITS, overwrite_rgb)
        if camera and found is formats.FITS:
            picture = fits.of_camera(picture)
        elif camera and found.name == "TIFF" and not linear:
            dtype = dtype or np.uint16
        images.write_picture(path, picture, dtype)

    def picture(self, rgb: np.ndarray, linear: bool = False, overwrite: bool = False) -> Picture:
        """What `write` writes of `rgb`: a camera's developed colours, or else the file's units."""
        rgb, camera = np.atleast_3d(rgb), self.camera
        if camera is None:
            return self._in_file_units(rgb, overwrite)
        if "OpcodeList3" in camera.dng_tags:
            message = "the file's lens correction is not applied: a DNG output would carry it"
            warnings.warn(message, stacklevel=3)
        rgb = rgb[camera.crop or ()]
        rgb = camera.develop(rgb, linear, rgb if overwrite else None)
        metadata = self.metadata.but(profile=profiles.srgb(linear, self.bands == 3))
        rgb = colour.square_pixels(rgb, camera.pixel_aspect)
        return Picture(rgb, True, white=1, metadata=metadata).squeezed()

    def _in_file_units(self, rgb: np.ndarray, overwrite: bool) -> Picture:
        """The result for a mosaic with no `camera`: balanced if asked, but not developed."""
        metadata = self.metadata
        out = rgb if overwrite else None
        if metadata.header is not None:
            metadata = metadata.but(header=fits.without_pattern(metadata.header))
        if self.bands != 3:
            metadata = metadata.but(stack=dataclasses.replace(metadata.stack, axes="CYX"))
        if self.balance is not None:
            rgb = out = np.multiply(rgb, self.balance.astype(np.float32), out)
        if self.normalised and self.white:
            return Picture(np.divide(rgb, self.white, out), True, white=1, metadata=metadata)
        return Picture(rgb, True, white=self.white, stored_as=self.raw.dtype, metadata=metadata)


def read_mosaic(
    path: FilePath,
    cfa: str | ArrayLike | CFA | None = None,
    black: ArrayLike | None = None,
    white: float | None = None,
    shape: tuple[int, int] | None = None,
    dtype: DTypeLike = "<u2",
    *,
    balance: ArrayLike | None = None,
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
    balance : (float, float, float), optional
        The gains of red, green and blue, in place of a camera's white balance.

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
    tile, floor, gains = _checked_levels(black, white, balance)
    if shape is None and suffix_of(path) in formats.CAMERA_SUFFIXES:
        found = read_camera(path, black, white, balance=balance)
        if not found.is_mosaic:
            raise ValueError(f"{path} {NOT_A_MOSAIC}: use `lpdip denoise`, or read_camera")
    else:
        found = _read_other(path, shape, dtype, wants_cfa=cfa is None)
        found = dataclasses.replace(found, balance=gains)
        if tile is not None:
            found = dataclasses.replace(found, raw=subtract_black(found.raw, tile))
        if white is not None:
            found = dataclasses.replace(found, white=white - floor, normalised=True)
    if cfa is None:
        return found
    cfa = CFA(cfa)  # The file's noise for each filter is true only of the file's own array.
    return dataclasses.replace(found, cfa=cfa, noise=found.noise if cfa == found.cfa else None)


def _without_geometry(camera: colour.Camera) -> colour.Camera:
    """`camera` for a part of the frame: without its crop, or tags that span the whole frame."""
    from lpdip.io.camera.tags import OVER_ACTIVE_AREA

    dropped = (*OVER_ACTIVE_AREA, "DefaultUserCrop")
    tags = {name: tag for name, tag in camera.dng_tags.items() if name not in dropped}
    return dataclasses.replace(camera, crop=None, dng_tags=tags)


def read_camera(
    path: FilePath,
    black: ArrayLike | None = None,
    white: float | None = None,
    *,
    balance: ArrayLike | None = None,
) -> MosaicFile:
    """Read any camera raw file: a mosaic, or one that is monochrome or already demosaiced.

    The options are those of `read_mosaic`. If the result's `is_mosaic` is false, its `raw` is a
    grey or colour image for `lpdip.denoise`, whose result `write` develops.
    """
    from lpdip.io import camera

    path = Path(path)
    tile, _, gains = _checked_levels(black, white, balance)
    advice = "; if it is a dump with no header, give --size" if suffix_of(path) == ".raw" else ""
    with reading(path, "known camera's raw", advice):
        raw, cfa, colours, metadata, noise = camera.read(path, tile, white, gains)
    return MosaicFile(raw, cfa, colours, metadata, colours.white, noise=noise)


def _checked_levels(
    black: ArrayLike | None, white: float | None, balance: ArrayLike | None
) -> tuple[np.ndarray | None, float, np.ndarray | None]:
    """The tile of black levels, the highest of them, and the gains."""
    tile = None if black is None else black_tile(black)
    floor = 0.0 if tile is None else float(tile.max())
    if white is not None and not floor < white < np.inf:
        raise ValueError(f"white must be above the black level of {floor:g}, not {white}")
    gains = None if balance is None else np.array(checks.real_array(balance, "balance"), float)
    if gains is not None and not (gains.shape == (3,) and np.all((gains > 0) & (gains < np.inf))):
        raise ValueError(f"balance must be three positive gains, not {balance!r}")
    return tile, floor, gains


def _read_other(
    path: Path, shape: tuple[int, int] | None, dtype: DTypeLike, wants_cfa: bool
) -> MosaicFile:
    """A mosaic that is not a camera raw file: an image, a FITS file or a sensor dump."""
    if shape is None:
        picture = images.read_picture(path).opaque().squeezed()
    else:
        with reading(path, "sensor dump"):
            picture = arrays.read_dump(path, shape, dtype)
    raw, header, cfa = picture.pixels, picture.metadata.header, None
    if picture.has_channels:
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


def _takes(function: Callable[..., Any], keyword: str) -> bool:
    """Whether `function` accepts `keyword`, and has no default for it other than None."""
    parameters = inspect.signature(function).parameters
    if keyword in parameters:
        return any(parameters[keyword].default is none for none in (None, inspect.Parameter.empty))
    return any(each.kind is each.VAR_KEYWORD for each in parameters.values())
