"""Synthetic camera files, written from the DNG specification and not with lpdip."""

import struct

import numpy as np
import tifffile

XTRANS = "GGRGGB/GGBGGR/BRGRBG/GGBGGR/GGRGGB/RBGBRG"
COLOUR_CODES = "RGBCMYW"
SRGB_TO_XYZ = np.array(
    [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]
)
# Each filter's response to linear sRGB, before its gain.
RESPONSES = {
    "R": (0.65, 0.30, 0.05),
    "G": (0.10, 0.75, 0.15),
    "B": (0.02, 0.28, 0.70),
    "C": (0.08, 0.52, 0.40),
    "M": (0.45, 0.15, 0.40),
    "Y": (0.42, 0.53, 0.05),
}
GAINS = {"R": 0.5, "G": 1.0, "B": 0.6, "C": 0.9, "M": 0.7, "Y": 0.95}
NEUTRAL = np.array([GAINS[letter] for letter in "RGB"])
FROM_XYZ = NEUTRAL[:, None] * [RESPONSES[letter] for letter in "RGB"] @ np.linalg.inv(SRGB_TO_XYZ)


def patches(side=24):
    """Six flat colours in linear sRGB, two by three."""
    colours = [
        [(0.5, 0.1, 0.08), (0.1, 0.4, 0.1), (0.06, 0.1, 0.5)],
        [(0.18, 0.18, 0.18), (0.7, 0.6, 0.1), (0.02, 0.02, 0.02)],
    ]
    return np.array(colours).repeat(side, 0).repeat(side, 1)


def centres(image, side=24):
    """The mean colour in the middle of each patch."""
    blocks = image[: 2 * side, : 3 * side].reshape(2, side, 3, side, 3)
    return blocks[:, 6:-6, :, 6:-6].mean(axis=(1, 3))


def repeated(tile, shape):
    tile = np.atleast_2d(tile)
    return np.tile(tile, (shape[0] // len(tile) + 1, shape[1] // tile.shape[1] + 1))[
        : shape[0], : shape[1]
    ]


def write_dng(
    path,
    scene,
    pattern="RG/GB",
    black=512,
    white=4095,
    clip=None,
    neutral="true",
    margins=(0, 0),
    orientation=1,
    noise=0.0,
    without=(),
    **more,
):
    """Photograph `scene`, in linear sRGB, with a sensor whose pattern starts at `margins`."""
    rows = np.array([list(row) for row in pattern.split("/")])
    planes = sorted(set(rows.flat), key=COLOUR_CODES.index)
    camera = np.array([np.multiply(RESPONSES[letter], GAINS[letter]) for letter in planes])
    sites = repeated(np.vectorize(planes.index)(rows), scene.shape)
    black = np.atleast_2d(black)
    signal = np.einsum("yxc,yxc->yx", scene, camera[sites]) * (white - black.max())
    signal += repeated(black, scene.shape) + np.random.default_rng(0).normal(0, noise, sites.shape)
    readings = np.pad(np.rint(signal).clip(0, clip or white), ((margins[0], 0), (margins[1], 0)))
    tags = {
        "Make": ("s", 0, "Synthetic"),
        "Model": ("s", 0, "Pinhole 1"),
        "Orientation": ("H", 1, orientation),
        "CFARepeatPatternDim": ("H", 2, rows.shape),
        "CFAPattern": ("B", rows.size, [COLOUR_CODES.index(letter) for letter in rows.flat]),
        "ISOSpeedRatings": ("H", 1, 6400),
        "DNGVersion": ("B", 4, (1, 4, 0, 0)),
        "UniqueCameraModel": ("s", 0, "Synthetic Pinhole 1"),
        "CFAPlaneColor": ("B", len(planes), [COLOUR_CODES.index(letter) for letter in planes]),
        "BlackLevelRepeatDim": ("H", 2, black.shape),
        "BlackLevel": ("H", black.size, black.ravel().tolist()),
        "WhiteLevel": ("H", 1, white),
        "ColorMatrix1": ("2i", camera.size, fractions(camera @ np.linalg.inv(SRGB_TO_XYZ))),
        "CalibrationIlluminant1": ("H", 1, 21),
        "ActiveArea": ("H", 4, (*margins, *readings.shape)),
    }
    if neutral is not None:
        neutral = camera.sum(axis=1) if neutral == "true" else neutral
        tags["AsShotNeutral"] = ("2I", len(planes), fractions(neutral))
    tags = {name: entry for name, entry in (tags | more).items() if name not in without}
    return write_tiff(path, readings.astype(np.uint16), tags)


def write_tiff(path, stored, tags, **options):
    extratags = [(tifffile.TIFF.TAGS.get(name, name), *entry, True) for name, entry in tags.items()]
    options = {"photometric": "cfa", "metadata": None, "subfiletype": 0} | options
    tifffile.imwrite(path, stored, extratags=extratags, **options)
    return path


def write_stored(path, stored, options=None, **more):
    """An RGGB DNG that holds exactly `stored`, with the specification's default levels."""
    tags = {
        "CFARepeatPatternDim": ("H", 2, (2, 2)),
        "CFAPattern": ("B", 4, (0, 1, 1, 2)),
        "DNGVersion": ("B", 4, (1, 4, 0, 0)),
        "ColorMatrix1": ("2i", 9, fractions(FROM_XYZ)),
        "CalibrationIlluminant1": ("H", 1, 21),
        "AsShotNeutral": ("2I", 3, fractions(NEUTRAL)),
    } | more
    return write_tiff(path, stored, {k: v for k, v in tags.items() if v}, **options or {})


def write_linear(path, stored, options=None, **more):
    """A monochrome or already demosaiced DNG that holds exactly `stored`."""
    tags = {"CFARepeatPatternDim": None, "CFAPattern": None, "Make": ("s", 0, "Synthetic")}
    if stored.ndim == 2:
        tags |= dict.fromkeys(("ColorMatrix1", "CalibrationIlluminant1", "AsShotNeutral"))
    options = {"photometric": "minisblack" if stored.ndim == 2 else "rgb"} | (options or {})
    write_stored(path, stored, options, Model=("s", 0, "Pinhole 1"), **tags | more)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags["PhotometricInterpretation"].overwrite(34892)
    return path


def fractions(values):
    return [part for value in np.ravel(values) for part in (round(value * 10000), 10000)]


def opcode_list(*opcodes, flags=0):
    """The entry of a tag, from (number, parameters)."""
    data = struct.pack(">I", len(opcodes)) + b"".join(
        struct.pack(">4I", number, 0x01030000, flags, len(body)) + body for number, body in opcodes
    )
    return 7, len(data), data


def libraw(path, linear=False, **options):
    """LibRaw's own development, from 0 to 1."""
    import rawpy

    with rawpy.imread(str(path)) as raw:
        developed = raw.postprocess(
            use_camera_wb=True,
            no_auto_bright=True,
            adjust_maximum_thr=0,
            gamma=(1, 1) if linear else (2.4, 12.92),
            output_bps=16,
            **options,
        )
    return developed / 65535
