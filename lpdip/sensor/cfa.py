"""A colour filter array, as the response of each pixel to red, green and blue."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.sensor import patterns

LETTER_OF = {response: letter for letter, response in patterns.LETTERS.items()}


class CFA:
    """A colour filter array: a tile of responses, repeated from the top left.

    A pixel with the response `w` reads `w @ rgb`, so mixed filters need no special case. Slice,
    flip and transpose an array as you do its mosaic.

    Parameters
    ----------
    pattern : str, array_like or CFA
        A name in any letter case (`CFA.NAMES`), four letters for a 2×2 tile, rows of letters
        such as ``"GR/GB/RG/BG"``, or (height, width, 3) responses to red, green and blue. The
        letters are R, G, B, C = G + B, M = R + B, Y = R + G and W = R + G + B.

    Attributes
    ----------
    filters : ndarray
        The distinct responses, (count, 3), in the order R, G, B, C, M, Y, W, then any others.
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
            weights = patterns.parse(pattern) if isinstance(pattern, str) else _checked(pattern)
            self._set(*_distinct(weights), (None, None))

    def _set(self, filters: np.ndarray, tile: np.ndarray, size: Any) -> CFA:
        self.filters, self.tile, self._size = filters, tile, tuple(size)
        filters.flags.writeable = tile.flags.writeable = False
        return self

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
        shares = checks.real_array(ratio, "ratio").astype(float)
        if shares.shape != (3,) or not np.all((shares > 0) & np.isfinite(shares)):
            raise ValueError(f"ratio must be three positive numbers, not {ratio!r}")
        ends = np.rint(np.cumsum(shares) / shares.sum() * height * width).astype(int)
        tile = np.repeat(np.arange(3, dtype=np.uint8), np.diff(ends, prepend=0))
        checks.generator(rng).shuffle(tile)
        return cls("RGGB")._with(tile.reshape(height, width), (height, width))

    def indices(self, shape: tuple[int, ...]) -> np.ndarray:
        """The index in `filters` of each pixel of an image, as (height, width)."""
        height, width = _checked_shape(shape)
        tile = self.tile[:height, :width]
        repeats = (-(-height // tile.shape[0]), -(-width // tile.shape[1]))
        return np.tile(tile, repeats)[:height, :width]

    def weights(self, shape: tuple[int, ...]) -> np.ndarray:
        """The response of each pixel of an image, as float32 (height, width, 3)."""
        return self.filters.astype(np.float32).take(self.indices(shape), axis=0)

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
        return self._with(self.tile[np.ix_(*picks)], size)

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
    if weights.ndim != 3 or weights.shape[2] != 3:
        raise ValueError(f"cfa must hold (height, width, 3) responses, not {weights.shape}")
    weights = weights if isinstance(weights, np.ndarray) else weights.get()
    checks.require_finite(weights, "cfa")
    return weights


def _distinct(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct responses, and the index of each pixel's."""
    flat = weights.reshape(-1, 3)
    # Sorting by one number a pixel is many times faster than sorting rows.
    labels = np.zeros(len(flat), np.int64)
    for channel in flat.T:
        values = np.unique(channel)
        labels = labels * len(values) + np.searchsorted(values, channel)
        labels = np.searchsorted(np.unique(labels), labels)
    filters = np.empty((labels.max() + 1, 3))
    filters[labels] = flat
    if not filters.any() or np.any((filters.sum(axis=1) <= 0) & filters.any(axis=1)):
        raise ValueError("cfa must respond to white: each pixel's responses need a positive sum")
    rank = np.full(len(filters), len(LETTER_OF))
    for place, response in enumerate(LETTER_OF):
        rank[((filters > 0) == response).all(axis=1)] = place
    order = np.argsort(rank, kind="stable")
    tile = np.argsort(order).astype(np.min_scalar_type(len(order) - 1))[labels]
    return filters[order], tile.reshape(weights.shape[:2])


def _checked_shape(shape: Any) -> tuple[int, int]:
    """The height and width, from the shape of a mosaic or of a colour image."""
    if np.ndim(shape) != 1 or len(shape) < 2 or tuple(shape[2:]) not in ((), (3,)):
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
