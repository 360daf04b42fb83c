"""A DNG's opcodes: corrections that its readings are yet to be given (DNG 1.7, chapter 7)."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lpdip.io.colour import interpolated

# The opcodes in the order of their numbers, from 1.
NAMES = (
    *("WarpRectilinear", "WarpFisheye", "FixVignetteRadial", "FixBadPixelsConstant"),
    *("FixBadPixelsList", "TrimBounds", "MapTable", "MapPolynomial", "GainMap", "DeltaPerRow"),
    *("DeltaPerColumn", "ScalePerRow", "ScalePerColumn", "WarpRectilinear2"),
)
HEADER = struct.Struct(">4I")  # An opcode's number, DNG version, flags, and the size of its body.
# How most bodies start: top, left, bottom and right, the first plane, the count of planes, and the
# steps between rows and between columns.
AREA = struct.Struct(">4i4I")
TABLE_WHITE = 65535  # A MapTable has this white, unless it applies to stored values.


@dataclass(frozen=True)
class Opcode:
    """One correction.

    `stage` is the number of its list: 1 applies to the stored values, 2 to the linear readings, and
    3 to the demosaiced colours.
    """

    stage: int
    number: int
    version: int
    flags: int
    body: bytes

    @property
    def name(self) -> str:
        return NAMES[self.number - 1] if 0 < self.number <= len(NAMES) else f"opcode {self.number}"

    @property
    def is_optional(self) -> bool:
        return bool(self.flags & 1)

    @property
    def is_pointwise(self) -> bool:
        """Whether it changes each value without moving it. `apply` can do only such opcodes."""
        return self.name in (*_GAINS, *_MAPPINGS, "FixBadPixelsList")


def parse(data: bytes, stage: int) -> list[Opcode]:
    """The opcodes of the tag OpcodeList`stage`, which holds a 4-byte count and then each one."""
    opcodes, offset = [], 4
    for _ in range(int.from_bytes(data[:4], "big")):
        number, version, flags, size = HEADER.unpack_from(data, offset)
        offset += HEADER.size + size
        if offset > len(data):
            raise EOFError(f"OpcodeList{stage} is cut short")
        opcodes.append(Opcode(stage, number, version, flags, data[offset - size : offset]))
    return opcodes


def pack(opcodes: list[Opcode]) -> bytes:
    parts = (HEADER.pack(op.number, op.version, op.flags, len(op.body)) + op.body for op in opcodes)
    return len(opcodes).to_bytes(4, "big") + b"".join(parts)


def apply(
    opcodes: list[Opcode], values: np.ndarray, planes: np.ndarray | None, white: float
) -> np.ndarray | None:
    """Correct `values` in place. Returns the gain given to each, or None if no opcode has gains.

    Bad readings become NaN. Nothing is clipped. `planes` is the tile of a mosaic's colours, or None
    for values of (height, width, planes).
    """
    has_gains = any(opcode.name in _GAINS for opcode in opcodes)
    shading = np.ones_like(values) if has_gains else None
    if planes is not None:
        _apply(opcodes, values, shading, planes, white)
    else:
        for plane in range(values.shape[2]):
            gains = None if shading is None else shading[..., plane]
            _apply(opcodes, values[..., plane], gains, np.array([[plane]]), white)
    return shading


def _apply(
    opcodes: list[Opcode], values: np.ndarray, shading: Any, planes: np.ndarray, white: float
) -> None:
    for opcode in opcodes:
        if opcode.name == "FixBadPixelsList":
            _mark_listed(opcode.body, values)
        elif opcode.name in _MAPPINGS:
            for area in _areas(opcode, values.shape, planes):
                values[area.index] = _MAPPINGS[opcode.name](area, values[area.index], white)
        else:
            for area in _areas(opcode, values.shape, planes):
                gains = _GAINS[opcode.name](area).astype(np.float32, copy=False)
                if not (gains.min() >= 0 and gains.max() < np.inf):
                    raise ValueError(f"its {opcode.name} is negative or not finite")
                values[area.index] *= gains
                shading[area.index] *= gains


def _mark_listed(body: bytes, values: np.ndarray) -> None:
    """Set to NaN the points and the rectangles that a FixBadPixelsList lists."""
    _, points, boxes = struct.unpack_from(">3I", body)
    places = np.frombuffer(body, ">u4", 2 * points, 12).reshape(-1, 2)
    values[tuple(places[(places < values.shape).all(axis=1)].T)] = np.nan
    corners = np.frombuffer(body, ">u4", 4 * boxes, 12 + 8 * points).reshape(-1, 4)
    for top, left, bottom, right in corners:
        values[top:bottom, left:right] = np.nan


@dataclass(frozen=True)
class _Area:
    """A lattice of sites that an opcode changes, and that all lie in one of its planes."""

    opcode: Opcode
    shape: tuple[int, ...]  # The shape of the whole image.
    rows: range
    columns: range
    plane: int

    @property
    def index(self) -> tuple[slice, ...]:
        return tuple(slice(r.start, r.stop, r.step) for r in (self.rows, self.columns))

    @property
    def parameters(self) -> bytes:
        return self.opcode.body[AREA.size :]

    def listed(self, dtype: str, more: int = 0) -> np.ndarray:
        """The list in the parameters: a 4-byte count, and then that many values and `more`."""
        count = int.from_bytes(self.parameters[:4], "big")
        return np.frombuffer(self.parameters, dtype, count + more, 4)

    def along(self, axis: int) -> np.ndarray:
        """The listed value of each of the area's rows (`axis` 0) or columns (1), to broadcast."""
        bounds = AREA.unpack_from(self.opcode.body)
        places = np.array((self.rows, self.columns)[axis])
        # The list starts at the top or left of the bounds, and has a value for each step.
        values = self.listed(">f4")[(places - bounds[axis]) // bounds[6 + axis]]
        return np.expand_dims(values, 1 - axis)


def _areas(opcode: Opcode, shape: tuple[int, ...], planes: np.ndarray) -> list[_Area]:
    """The sites that `opcode` changes, split into lattices that each lie in one plane."""
    whole = (0, 0, *shape, 0, planes.max() + 1, 1, 1)
    bounds = whole if opcode.name in _WITHOUT_AREA else AREA.unpack_from(opcode.body)
    top, left, bottom, right, first, count, down, across = bounds
    if bottom <= top or right <= left:  # An empty area stands for the whole image.
        top, left, bottom, right = whole[:4]
    rows = range(top, min(bottom, shape[0]), down)
    columns = range(left, min(right, shape[1]), across)
    # To lists 1 and 2, a mosaic is a single plane. List 3 is meant for after demosaicing, so there
    # each reading belongs to the plane of its colour.
    tile = planes if opcode.stage == 3 or planes.size == 1 else np.zeros((1, 1), int)
    areas = []
    for y, x in np.ndindex(tile.shape):
        ys, xs = rows[y :: len(tile)], columns[x :: tile.shape[1]]
        if ys and xs:
            plane = tile[ys[0] % len(tile), xs[0] % tile.shape[1]] - first
            if 0 <= plane < count:
                areas.append(_Area(opcode, shape, ys, xs, plane))
    return areas


def _gain_map(area: _Area) -> np.ndarray:
    """The gain of each site, by bilinear interpolation in a GainMap's coarse grid."""
    header = struct.Struct(">2I4dI")
    # The grid's rows and columns, its spacing and origin as fractions of the image, and its planes.
    *points, down, across, top, left, depth = header.unpack_from(area.parameters)
    gains = np.frombuffer(area.parameters, ">f4", points[0] * points[1] * depth, header.size)
    gains = gains.reshape(*points, depth)[..., min(area.plane, depth - 1)].astype(np.float32)
    axes = (1, area.columns, left, across), (0, area.rows, top, down)
    for axis, sites, origin, spacing in axes:
        centres = (np.array(sites) + 0.5) / area.shape[axis]
        places = ((centres - origin) / (spacing or 1)).clip(0, points[axis] - 1)
        gains = interpolated(gains, places, axis)
    return gains


def _vignette(area: _Area) -> np.ndarray:
    """The gain 1 + k0 r² + ... + k4 r¹⁰, with r = 1 at the corner farthest from the centre."""
    *terms, across, down = struct.unpack(">7d", area.opcode.body)
    last = np.subtract(area.shape, 1)
    centre = last * (down, across)
    farthest = np.hypot(*np.maximum(abs(centre), abs(last - centre)))
    y, x = (
        ((np.array(sites) - middle) / farthest).astype(np.float32)
        for sites, middle in zip((area.rows, area.columns), centre, strict=True)
    )
    return np.polyval(np.array([*terms[::-1], 1], np.float32), y[:, None] ** 2 + x**2)


def _table(area: _Area, values: np.ndarray, white: float) -> np.ndarray:
    table = area.listed(">u2")
    scale = 1 if area.opcode.stage == 1 else TABLE_WHITE / white
    return np.interp(values * scale, np.arange(len(table)), table) / scale


def _polynomial(area: _Area, values: np.ndarray, white: float) -> np.ndarray:
    return white * np.polyval(area.listed(">f8", more=1)[::-1], values / white)


def _bad_constant(area: _Area, values: np.ndarray, white: float) -> np.ndarray:
    return np.where(values == int.from_bytes(area.opcode.body[:4], "big"), np.nan, values)


_WITHOUT_AREA = ("FixVignetteRadial", "FixBadPixelsConstant")
# These opcodes multiply the readings, and so scale their noise too.
_GAINS: dict[str, Callable[[_Area], np.ndarray]] = {
    "GainMap": _gain_map,
    "FixVignetteRadial": _vignette,
    "ScalePerRow": lambda area: area.along(0),
    "ScalePerColumn": lambda area: area.along(1),
}
# These opcodes replace each reading by a function of it.
_MAPPINGS: dict[str, Callable[[_Area, np.ndarray, float], np.ndarray]] = {
    "FixBadPixelsConstant": _bad_constant,
    "MapTable": _table,
    "MapPolynomial": _polynomial,
    "DeltaPerRow": lambda area, values, white: values + white * area.along(0),
    "DeltaPerColumn": lambda area, values, white: values + white * area.along(1),
}
