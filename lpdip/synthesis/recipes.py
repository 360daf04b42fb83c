"""The record that describes one training patch. The host draws it, and kernels render it.

Kernels see a recipe as a row of float32, so each field also has a constant for its offset.
"""

import numpy as np

# Every field is float32. A "warp" takes a patch's (y, x, 1) to a row and a column.
LAYER = np.dtype(
    [
        ("photograph", "f4"),
        ("warp", "f4", (2, 3)),
        ("blur", "f4", 2),  # of luminance and of chroma, from 0 to 1; below 0 it sharpens
        ("colour", "f4", (3, 4)),  # a matrix, beside an offset
        ("limits", "f4", 2),
        ("gamma", "f4"),
        ("gains", "f4", 3),
    ]
)
WAVE = np.dtype(
    [
        ("phase", "f4", 6),  # in turns: the factors of y, x, 1, y², xy and x²
        ("duty", "f4"),
        ("softness", "f4"),  # the width of an edge, in pixels
        ("tail", "f4"),  # above 0, the wave is a row of Moffat peaks with this exponent
    ]
)
FIELD = np.dtype(
    [
        ("peak", "f4", 3),  # of the median source
        ("width", "f4"),  # the standard deviation of a source's profile, in pixels
        ("cell", "f4"),  # the side of the squares that hold at most one source each, in pixels
        ("occupancy", "f4"),  # the fraction of those that hold one
        ("scatter", "f4"),  # the standard deviation of the sources' log brightness
        ("tint", "f4"),  # the same, of their log ratio of red to green
    ]
)
RECIPE = np.dtype(
    [
        ("layers", LAYER, 2),
        ("waves", WAVE, 2),
        ("sources", FIELD),
        ("black", "f4", 3),  # added last, as a wrong black level is
        ("channels", "f4"),  # 1 for a grey image, 3 for a colour one, and 0 for a mosaic
        ("array", "f4"),
        ("array_warp", "f4", (2, 3)),
        ("sigma", "f4"),  # times that of the array's site
        ("colour_sigma", "f4", 3),  # added before the filter
        ("gain", "f4", 3),  # times that of the array's site
        ("rows", "f4"),  # offsets of rows, in sigmas, that the network is not told of
        ("grain", "f4"),  # which texture the noise is, or 0 for white noise
        ("correlation", "f4", 2),  # of that texture
        ("merged", "f4"),  # above 0, a colour image is the mean of so many Bayer frames
        ("frame", "f4", 4),  # top, left, bottom and right; there are no readings outside it
        ("overlap", "f4", 4),  # a line's factors of (y, x, 1), and the exposure lost beyond it
        ("untold", "f4"),  # the noise is larger than the network is told, by this fraction
        ("dead", "f4"),  # the fraction of missing readings
        ("hole", "f4", 4),  # the centre and the two radii of an ellipse without readings
        ("anchored", "f4"),  # 1 for an ordinary mosaic, which a start already restores well
        ("tolerance", "f4"),  # an error too small to matter
        ("key", "f4"),  # seeds the noise
    ]
)


def _offsets(record: np.dtype) -> list[int]:
    return [field[1] // 4 for field in (record.fields or {}).values()]


PHOTOGRAPH, WARP, BLUR, COLOUR, LIMITS, GAMMA, GAINS = _offsets(LAYER)
PHASE, DUTY, SOFTNESS, TAIL = _offsets(WAVE)
PEAK, WIDTH, CELL, OCCUPANCY, SCATTER, TINT = _offsets(FIELD)
LAYERS, WAVES, SOURCES, BLACK, CHANNELS, ARRAY, ARRAY_WARP = _offsets(RECIPE)[:7]
SIGMA, COLOUR_SIGMA, GAIN, ROWS, GRAIN, CORRELATION, MERGED, FRAME = _offsets(RECIPE)[7:15]
OVERLAP, UNTOLD, DEAD, HOLE, ANCHORED, TOLERANCE, KEY = _offsets(RECIPE)[15:]
LAYER_SIZE, WAVE_SIZE, RECIPE_SIZE = (record.itemsize // 4 for record in (LAYER, WAVE, RECIPE))


def paint(layer: np.ndarray, where: np.ndarray, colours: np.ndarray) -> None:
    """Replace a layer's photograph with a flat colour."""
    layer["colour"][where] = 0
    layer["colour"][where, :, 3] = colours[where]
