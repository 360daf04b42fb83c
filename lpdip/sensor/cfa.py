"""A colour filter array, as the response of each pixel to the image's bands."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.sensor import patterns
from lpdip_kernels import Array

LETTER_OF = {response: letter for letter, response in patterns.LETTERS.items()}


class CFA:
    """A colour filter array: a tile of responses, repeated from the top left.

    A pixel with the response `w` reads `w @ colour`, so mixed filters need no special case. Slice,
    flip and transpose an array as you do its mosaic.

    Parameters
    ----------
    pattern : str, array_like or CFA
        A name in any letter case (`CFA.NAMES`), four letters for a 2×2 tile, rows of letters
        such as ``"GR/GB/RG/BG"``, or (height, width, bands) responses, which may be negative.
        Letters stand for three bands: R, G, B, C = G + B, M = R + B, Y = R + G and W = R + G + B.

    Attributes
    ----------
    filters : ndarray
        The distinct responses, (count, bands). With three bands their order is R, G, B, C, M, Y,
        W, then any others; with more, it is that of their strongest bands.
    tile : ndarray
        The index in `filters` of each pixel of the tile.

    Examples
    --------
    >>> CFA("rggb")[1:, :]
    CFA('GB/RG')
    >>> CFA("RGGB").for_shape((4, 6))[::-1, ::-1] == CFA("BGGR")
    True
    """

    NAMES = patterns.NAMES

    filters: np.ndarray
    tile: np.ndarray
    _size: tuple[int | None, int | None]  # of the image, where known

    def __init__(self, pattern: str | ArrayLike | CFA) -> None:
        if isinstance(pattern, CFA):
            self._set(pattern.filters, pattern.tile, pattern._size)
        else:
            found = _spelled(pattern) if isinstance(pattern, str) else _distinct(_checked(pattern))
            self._set(*found, (None, None))

    def _set(self, filters: np.ndarray, tile: np.ndarray, size: Any) -> CFA:
        self.filters, self.tile, self._size = filters, tile, tuple(size)
        filters.flags.writeable = tile.flags.writeable = False
        return self

    @property
    def bands(self) -> int:
        """The channels of the image that this array reads."""
        return self.filters.shape[1]

    def with_filters(self, filters: ArrayLike) -> CFA:
        """The same layout, with a new response in place of each of `filters`."""
        return object.__new__(CFA)._set(np.array(filters, float), self.tile, self._size)

    def _with(self, tile: np.ndarray, size: Any) -> CFA:
        return object.__new__(CFA)._set(self.filters, tile, size)

    @classmethod
    def random(cls, shape: tuple[int, ...], ratio: ArrayLike = (1, 2, 1), rng: Any = None) -> CFA:
        """Red, green and blue filters in the proportions `ratio`, shuffled over an image.

        The VDIP paper's Random1 is ``ratio=(1, 1, 1)``, and its Random2 ``(1, 2, 1)``.

        Examples
        --------
        >>> CFA.random((4, 4), rng=0).weights((4, 4)).sum(axis=(0, 1))
        array([4., 8., 4.], dtype=float32)
        """
        height, width = _checked_shape(shape)
        parts = checks.real_array(ratio, "ratio").astype(float)
        if parts.shape != (3,) or not np.all((parts > 0) & np.isfinite(parts)):
            raise ValueError(f"ratio must be three positive numbers, not {ratio!r}")
        ends = np.rint(np.cumsum(parts) / parts.sum() * height * width).astype(int)
        tile = np.repeat(np.arange(3, dtype=np.uint8), np.diff(ends, prepend=0))
        checks.generator(rng).shuffle(tile)
        return cls("RGGB")._with(tile.reshape(height, width), (height, width))

    def indices(self, shape: tuple[int, ...]) -> np.ndarray:
        """The index in `filters` of each pixel of an image, as (height, width)."""
        indices = np.arange(len(self.filters), dtype=self.tile.dtype)
        return self.per_pixel(indices, _checked_shape(shape))

    def indices_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The index in `filters` of the pixels at some rows and columns, which broadcast."""
        down, across = self.tile.shape
        # NumPy divides by one number many times faster than it takes a remainder.
        return self.tile.take(
            (rows - rows // down * down) * across + columns - columns // across * across
        )

    def weights(self, shape: tuple[int, ...]) -> np.ndarray:
        """The response of each pixel of an image, as float32 (height, width, bands)."""
        return self.per_pixel(self.filters.astype(np.float32), _checked_shape(shape))

    def per_pixel(
        self, values: Array, shape: tuple[int, int], top: int = 0, left: int = 0
    ) -> Array:
        """From `values` for each of `filters`, those of each pixel from `top` and `left` on.

        They are made on the device of `values`.
        """
        (height, width), (down, across) = shape, self.tile.shape
        rows = self.tile[np.arange(top, top + min(height, down)) % down]
        rows = rows.take(np.arange(left, left + width) % across, axis=1)
        with checks.array_module(values) as xp:
            period = values.take(xp.asarray(rows), axis=0)
            return period if height <= down else period.take(xp.arange(height) % down, axis=0)

    def for_shape(self, shape: tuple[int, ...]) -> CFA:
        """This array on an image of a known size, which a flip or a negative index needs."""
        return self._with(self.tile, _checked_shape(shape))

    @property
    def T(self) -> CFA:
        """The array of the transposed mosaic."""
        return self._with(self.tile.T, self._size[::-1])

    def __getitem__(self, key: slice | tuple[slice, ...]) -> CFA:
        parts = key if isinstance(key, tuple) else (key,)
        if len(parts) > 2 or not all(isinstance(part, slice) for part in parts):
            raise TypeError(f"a CFA takes one or two slices, such as [3:, 5:], not {key!r}")
        both = (*parts, slice(None), slice(None))[:2]
        picks, size = zip(*map(_sliced, both, self.tile.shape, self._size), strict=True)
        return self._with(self.tile[picks[0]].take(picks[1], axis=1), size)

    def shortest(self) -> CFA:
        """The same array, with the smallest tile that repeats to this one."""
        return self._with(_one_period(_one_period(self.tile).T).T, self._size)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, CFA):
            return NotImplemented
        ours, theirs = self.shortest(), other.shortest()
        return np.array_equal(ours.filters[ours.tile], theirs.filters[theirs.tile])

    def __hash__(self) -> int:
        return hash(tuple(self.filters[self.tile[0, 0]]))

    def __str__(self) -> str:
        """Rows of letters, where the array can be spelled in a line."""
        tile = self.shortest().tile
        if tile.size <= 64:
            rows = [[LETTER_OF.get(tuple(w), "?") for w in row] for row in self.filters[tile]]
            if "?" not in (text := "/".join(map("".join, rows))):
                return text
        return f"<{tile.shape[0]}×{tile.shape[1]} tile of {len(self.filters)} filters>"

    def __repr__(self) -> str:
        text = str(self)
        return f"CFA({text})" if text.startswith("<") else f"CFA({text!r})"


def as_cfa(cfa: str | ArrayLike | CFA) -> CFA:
    return cfa if isinstance(cfa, CFA) else CFA(cfa)


def _checked(pattern: Any) -> np.ndarray:
    if pattern is None or np.isscalar(pattern):
        raise TypeError(f"cfa must be a name, rows of letters or responses, not {pattern!r}")
    weights = checks.real_array(pattern, "cfa")
    if weights.ndim != 3:
        raise ValueError(f"cfa must hold (height, width, bands) responses, not {weights.shape}")
    return checks.on_host(weights)


@functools.lru_cache(maxsize=32)
def _spelled(text: str) -> tuple[np.ndarray, np.ndarray]:
    return _distinct(patterns.parse(text))


def _distinct(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct responses, and the index of each pixel's."""
    checks.require_finite(weights, "cfa")
    if not weights.any():
        raise ValueError("cfa responds to nothing: all its responses are zero")
    flat = weights.reshape(-1, weights.shape[2])
    # Sorting by one number a pixel is many times faster than sorting rows.
    labels = np.zeros(len(flat), np.int64)
    for channel in flat.T:
        values = np.unique(channel)
        labels = labels * len(values) + np.searchsorted(values, channel)
        labels = np.searchsorted(np.unique(labels), labels)
    filters = np.empty((labels.max() + 1, flat.shape[1]))
    filters[labels] = flat
    order = np.argsort(_ranks(filters), kind="stable")
    places = np.argsort(order).astype(np.min_scalar_type(len(order) - 1))
    return filters[order], places[labels].reshape(weights.shape[:2])


def _ranks(filters: np.ndarray) -> np.ndarray:
    if filters.shape[1] != 3:
        return filters.argmax(axis=1)
    ranks = np.full(len(filters), len(LETTER_OF))
    for place, response in enumerate(LETTER_OF):
        ranks[((filters > 0) == response).all(axis=1)] = place
    return ranks


def _checked_shape(shape: Any) -> tuple[int, int]:
    """The height and width, from the shape of a mosaic or of a colour image."""
    if np.ndim(shape) != 1 or len(shape) not in (2, 3):
        raise ValueError(f"shape must be (height, width), not {shape!r}")
    height, width = (checks.whole_number(length, "shape") for length in shape[:2])
    checks.require_pixel_limit((height, width), "shape")
    return height, width


def _sliced(part: slice, period: int, length: int | None) -> tuple[np.ndarray, int | None]:
    """Along one axis, the places in the tile that `part` sees, and the length that it leaves."""
    if length is None and any((end or 0) < 0 for end in (part.start, part.stop, part.step)):
        raise ValueError(
            "a flip or a negative index needs the image's size: use cfa.for_shape(raw.shape)[...]"
        )
    seen = range(2**62 if length is None else length)[part]
    if not seen:
        raise ValueError(f"{part} leaves no pixels")
    count = period if part.stop is None else min(period, len(seen))
    places = (seen.start + seen.step * np.arange(count)) % period
    return places, None if length is None else len(seen)


def _one_period(tile: np.ndarray) -> np.ndarray:
    """The fewest first rows that repeat to `tile`."""
    for period in range(1, len(tile)):
        repeats = len(tile) % period == 0 and np.array_equal(tile[0], tile[period])
        if repeats and np.array_equal(tile[period:], tile[:-period]):
            return tile[:period]
    return tile


ONE_FILTER = CFA([[[1]]])  # each channel of a plain image is a mosaic of this
