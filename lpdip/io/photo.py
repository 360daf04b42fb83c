"""PNG, JPEG, WebP, GIF and BMP through imageio, and HEIC through libheif.

When a file is read, its first bytes decide its format, whatever its suffix.
"""

import io
import struct
import threading
import warnings
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import imageio.v3 as iio
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from lpdip.io import exif, jpeg, png, profiles
from lpdip.io.files import Refused, require, suffix_of
from lpdip.io.limits import check_claim
from lpdip.io.picture import Metadata, Picture, Resolution
from lpdip.io.stacks import Stack

# The first bytes of PNG, JPEG, WebP, GIF and BMP. Pillow opens many more, and not all exactly.
SIGNATURES = (png.SIGNATURE, jpeg.SIGNATURE, b"RIFF", b"GIF8", b"BM")
HEIF_SIGNATURE = b"ftyp"  # It follows four bytes of length.
UNSPECIFIED = 2  # ITU-T H.273's code for unknown primaries, or an unknown transfer curve.
# PNG and WebP are written without loss, and with little effort at compression. The usual effort
# takes six times as long, to save 4%.
OPTIONS: dict[str, dict[str, Any]] = {
    ".png": {"compress_level": 1, "compress_type": zlib.Z_RLE},
    ".webp": {"lossless": True, "exact": True, "quality": 0, "method": 1},
    **{suffix: {"quality": 95, "subsampling": 0} for suffix in (".jpg", ".jpeg")},
}
MAX_DPI = {".png": 5e7, ".jpg": 65535, ".jpeg": 65535}  # What each format's header can hold.
_PIXEL_LIMIT_LOCK = threading.Lock()  # Pillow's limit on pixels is a global.


def read(path: Path) -> Picture:
    with open(path, "rb") as stream:
        if stream.read(8)[4:] == HEIF_SIGNATURE:
            return _heif(path)
    with open(path, "rb") as stream, _opened(stream) as file:
        first, frames = file.properties(index=0), file.properties(index=...).n_images
        check_claim((frames, *first.shape[:2]) if frames > 1 else first.shape[:2], 8)  # 16-bit RGBA
        data = path.read_bytes()
        chunks, stack = {}, Stack()
        if data.startswith(jpeg.SIGNATURE):
            jpeg.check(path, data)
            if frames > 1:
                jpeg.warn_of_other_pictures(path, data)
            frames = 1
        info: dict[Any, Any] = {}
        if is_png := data.startswith(png.SIGNATURE):
            # imageio would decode all the pixels in search of metadata, so Pillow is asked.
            chunks, info = png.notes(data), PngImagePlugin.PngImageFile(io.BytesIO(data)).info
            if "eXIf" in chunks:
                info["exif"] = chunks.pop("eXIf")
        if is_png and png.is_beyond_pillow(data, "transparency" in info):
            if frames > 1:
                raise Refused("is an animation of 16 bits: save it as a TIFF stack")
            pixels = png.decode(data)
        else:
            info = file.metadata(index=0, exclude_applied=False)
            if frames > 1:
                pixels, stack = _animation(file, frames, _mode(info), info)
            else:
                pixels = file.read(index=0, mode=_mode(info))
    tags = _tags(path, info)
    metadata = _metadata(info, tags)
    picture = Picture.of(pixels, metadata.but(stack=stack, colour=metadata.colour | chunks))
    white = exif.recorded_white(tags.get(exif.TAG.Software), tags.get(exif.TAG.WhiteLevel))
    return picture.but(white=min(white or np.inf, picture.white or 1))


def _heif(path: Path) -> Picture:
    """The primary image. libheif turns it upright, whatever its EXIF says."""
    file = require("pillow_heif", "a HEIC file").open_heif(path, convert_hdr_to_8bit=False)
    if len(file) > 1:
        warnings.warn(f"{path} holds {len(file)} images; only the main one is read", stacklevel=2)
    check_claim(file.size[::-1], 8)
    metadata = _metadata(file.info, _tags(path, dict(file.info))).but(orientation=1)
    codes = file.info.get("nclx_profile", {})
    primaries = codes.get("color_primaries", UNSPECIFIED)
    curve = codes.get("transfer_characteristics", UNSPECIFIED)
    if UNSPECIFIED not in (primaries, curve):
        # PNG's cICP chunk has the same two codes, followed by 0 for RGB and 1 for the full range.
        metadata = metadata.but(colour=metadata.colour | {"cICP": bytes([primaries, curve, 0, 1])})
    return Picture.of(np.array(file), metadata).but(premultiplied=file.premultiplied_alpha)


def _opened(stream: BinaryIO) -> Any:
    """Open `stream` without Pillow's limit on pixels, which real cameras exceed.

    The caller applies lpdip's own limit, with `check_claim`.
    """
    if not stream.read(len(png.SIGNATURE)).startswith(SIGNATURES):
        raise ValueError("it does not begin as one")
    stream.seek(0)
    with _PIXEL_LIMIT_LOCK:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return iio.imopen(stream, "r", plugin="pillow")
        except OSError as error:
            raise (error.__cause__ or error) from None  # imageio's own message names no cause
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _mode(info: dict[str, Any]) -> str | None:
    """The Pillow mode that expands a palette to colours, and a transparent colour to alpha."""
    if info["mode"] == "CMYK":
        raise Refused("is CMYK: convert it to RGB first")
    # A palette's opacity is a separate entry, or from Pillow 13 on, the palette's fourth column.
    if "transparency" in info or np.shape(info.get("palette", ()))[1:] == (4,):
        return "LA" if info["mode"] in ("1", "L") else "RGBA"
    return {"1": "L", "P": "RGB"}.get(info["mode"])


def _animation(
    file: Any, frames: int, mode: str | None, info: dict[str, Any]
) -> tuple[np.ndarray, Stack]:
    images, durations = [], []
    for index in range(frames):
        images.append(file.read(index=index, mode=mode))
        durations.append(file.metadata(index=index).get("duration", 0))
    axes = "TYXS"[: images[0].ndim + 1]
    loops = info.get("loop", 1)
    return np.stack(images), Stack(axes, durations=tuple(durations), loops=loops)


def _tags(path: Path, info: dict[str, Any]) -> Image.Exif:
    holder: Any = Image.Image()
    holder.info = info  # An empty image lets Pillow search `info` for EXIF and an orientation.
    try:
        return holder.getexif()
    except (SyntaxError, struct.error):
        warnings.warn(f"{path} has damaged EXIF tags, which are left out", stacklevel=2)
        return Image.Exif()


def _metadata(info: dict[str, Any], tags: Image.Exif) -> Metadata:
    metadata, profile = exif.parse(tags), info.get("icc_profile")
    if not profile and metadata.colour.get("ColorSpace") == 0xFFFF:
        # A camera set to Adobe RGB embeds no profile. It says that its colour space is uncalibrated
        # (0xFFFF), and gives "R03" as its InteropIndex (tag 1).
        interop = ExifTags.IFD.Interop
        if interop in tags.get_ifd(ExifTags.IFD.Exif) and tags.get_ifd(interop).get(1) == "R03":
            profile = profiles.adobe_rgb()
    dpi = [float(value) for value in info.get("dpi", ())]
    resolution = Resolution(dpi[0], dpi[1]) if dpi and all(value > 0 for value in dpi) else None
    return metadata.but(profile=profile, resolution=resolution)


def write(path: Path, picture: Picture) -> None:
    pixels, metadata, suffix = picture.pixels, picture.metadata, suffix_of(path)
    options = OPTIONS[suffix] | {
        "exif": exif.block(metadata, picture.unusual_white),
        "icc_profile": metadata.profile,
    }
    dpi = metadata.resolution and metadata.resolution.dpi
    if dpi and max(dpi) <= MAX_DPI.get(suffix, 0):
        options["dpi"] = dpi
    if suffix == ".png":
        options["pnginfo"] = chunks = PngImagePlugin.PngInfo()
        for name in png.COLOUR_CHUNKS:
            if name in metadata.colour:
                chunks.add(name.encode(), metadata.colour[name])
    if animated := len(picture.size) == 3:
        if pixels.dtype != np.uint8:
            raise ValueError("an animation is written with 8 bits: use TIFF, or --depth 8")
        options |= {"duration": list(metadata.stack.durations or [0] * len(pixels))}
        options |= {"loop": metadata.stack.loops}

    def encoded(image: np.ndarray) -> bytes:
        settings: dict[str, Any] = {"extension": suffix, "is_batch": animated, **options}
        return iio.imwrite("<bytes>", image, plugin="pillow", **settings)  # type: ignore[return-value]

    # Pillow cannot write 16-bit colour, so it only encodes the metadata, around a single pixel.
    if pixels.dtype == np.uint16 and picture.has_channels:
        path.write_bytes(png.encode(pixels, template=encoded(np.zeros((1, 1, 3), np.uint8))))
    else:
        path.write_bytes(encoded(pixels))
