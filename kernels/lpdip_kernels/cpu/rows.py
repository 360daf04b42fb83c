"""Reading and writing runs of pixels: the only code that knows of edges, operands and addends."""

import functools
from typing import Any, NamedTuple

import numpy as np

from lpdip_kernels.contract import Array, Launch, Operand, padded
from lpdip_kernels.cpu.runtime import threads
from lpdip_kernels.cpu.runtime.compiler import native, routine
from lpdip_kernels.cpu.runtime.simd import STEP, load, splat, store
from lpdip_kernels.cpu.runtime.tasks import Pointer, pointer
from lpdip_kernels.formulas import leaky_relu

# How far inside the image lies the pixel that is read just outside it.
INSETS = {"zero": -1, "repeat": 0, "reflect": 1}


class Input(NamedTuple):
    """An `Operand`, with its edge."""

    values: Any
    height: int
    width: int
    channels: int  # with their padding
    pitch: int  # floats from one pixel to the next: more, if these are only some channels
    inset: int
    mapped: bool
    scale: Any
    shift: Any
    slope: np.float32


class Target(NamedTuple):
    """Activations to write. Pixels just outside them go to the `ring`, if there is one."""

    values: Any
    height: int
    width: int
    channels: int
    pitch: int
    has_addend: bool
    addend: Any
    has_ring: bool
    ring: Any


@native
def _copy(part: int, parts: int, out: Any, values: Any, count: int) -> None:
    for index in range(count):
        out[index] = values[index]


@functools.lru_cache(maxsize=64)
def _constant(length: int, value: float) -> Any:
    return pointer(np.full(length, value, np.float32))


def whole_vectors(values: Array | None, channels: int, default: float, setup: list[Launch]) -> Any:
    """A value a channel, with zeros for the padding. A copy's launch is appended to `setup`."""
    if values is None:
        return _constant(padded(channels), default)
    if values.size == padded(channels):
        return pointer(values)
    copy = pointer(np.zeros(padded(channels), np.float32))
    setup.append(threads.spread(_copy, 1, copy, pointer(values), values.size))
    return copy


def _geometry(image: Array) -> tuple[Any, int, int, int, int]:
    _, height, width, channels = image.shape
    # NumPy's stride along an axis of one can be anything.
    strides = [step for step, n in zip(image.strides[:3], image.shape, strict=False) if n > 1]
    pitch = strides[-1] // image.itemsize if strides else channels
    return Pointer(image), height, width, channels, pitch


def source(x: Operand, setup: list[Launch], edge: str = "zero") -> Input:
    channels = x.values.shape[-1]
    scale = whole_vectors(x.scale, channels, 1, setup)
    shift = whole_vectors(x.shift, channels, 0, setup)
    mapping = (not x.is_plain, scale, shift, np.float32(x.slope))
    return Input(*_geometry(x.values), INSETS[edge], *mapping)


def target(out: Array, addend: Array | None = None, ring: Array | None = None) -> Target:
    geometry = _geometry(out)
    values = geometry[0]
    added, outside = (values if each is None else Pointer(each) for each in (addend, ring))
    return Target(*geometry, addend is not None, added, ring is not None, outside)


@routine
def offset_of(image: Input | Target, n: int, y: int, x: int) -> int:
    return ((n * image.height + y) * image.width + x) * image.pitch


@routine
def pixel_at(image: Input | Target, n: int, y: int, x: int) -> Any:
    return image.values + offset_of(image, n, y, x)


@routine
def is_inside(image: Input | Target, y: int, x: int, height: int, width: int) -> bool:
    return 0 <= y <= image.height - height and 0 <= x <= image.width - width


@routine
def inside(index: int, length: int, inset: int) -> int:
    """The pixel that is read at `index` of an axis, or -1 for a zero."""
    if 0 <= index < length:
        return index
    if inset < 0 or index < -1 or index > length:
        return -1
    return min(inset, length - 1) if index < 0 else max(length - 1 - inset, 0)


@routine
def ring_place(image: Any, y: Any, x: Any, height: int, width: int) -> Any:
    """Where a pixel just outside an image lies in the ring: its two rows, then its two columns."""
    rows = 2 * (width + 2)
    start = image * (rows + 2 * height)
    if y < 0 or y >= height:
        return start + 2 * (x + 1) + (y >= 0)
    return start + rows + 2 * y + (x >= 0)


@routine
def _inner(x: int, step: int, count: int, width: int) -> tuple[int, int]:
    """The range of those of `count` pixels, `step` apart from `x` on, that lie inside a row."""
    first, end = 0, count
    while first < end and x + first * step < 0:
        first += 1
    while first < end and x + (end - 1) * step >= width:
        end -= 1
    return first, end


@routine
def _copy_pixels(out: Any, pitch: int, image: Input, pixels: Any, stride: int, count: int) -> None:
    channels, slope = image.channels, splat(image.slope)
    if image.mapped:
        for index in range(count):
            pixel, copy = pixels + index * stride, out + index * pitch
            for c in range(0, channels, STEP):
                value = load(pixel + c) * load(image.scale + c) + load(image.shift + c)
                store(copy + c, leaky_relu(value, slope))
    else:
        for index in range(count):
            pixel, copy = pixels + index * stride, out + index * pitch
            for c in range(0, channels, STEP):
                store(copy + c, load(pixel + c))


@routine
def read(out: Any, pitch: int, image: Input, n: int, y: int, x: int, step: int, count: int) -> None:
    """Copy `count` pixels of a row, `step` apart, to `out`, `pitch` floats apart."""
    y = inside(y, image.height, image.inset)
    first, end = _inner(x, step, count, image.width)
    index = 0
    while index < count:
        column = inside(x + index * step, image.width, image.inset)
        copy, run = out + index * pitch, end - first if index == first < end and y >= 0 else 1
        if y < 0 or column < 0:
            for c in range(0, image.channels, STEP):
                store(copy + c, splat(0))
        else:
            _copy_pixels(copy, pitch, image, pixel_at(image, n, y, column), step * image.pitch, run)
        index += run


@routine
def write(
    image: Target, n: int, y: int, x: int, step: int, count: int, values: Any, pitch: int
) -> None:
    """The reverse of `read`, plus the addend. Pixels beyond the image and its ring are dropped."""
    height, width, channels = image.height, image.width, image.channels
    for index in range(count):
        column, pixel = x + index * step, values + index * pitch
        if 0 <= y < height and 0 <= column < width:
            place = offset_of(image, n, y, column)
            if image.has_addend:
                addend = image.addend + place
                for c in range(0, channels, STEP):
                    store(image.values + place + c, load(pixel + c) + load(addend + c))
            else:
                for c in range(0, channels, STEP):
                    store(image.values + place + c, load(pixel + c))
        elif image.has_ring and -1 <= y <= height and -1 <= column <= width:
            place = ring_place(n, y, column, height, width) * channels
            for c in range(0, channels, STEP):
                store(image.ring + place + c, load(pixel + c))
