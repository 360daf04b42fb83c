"""Frames that are read only when their turn comes, and the choice of the reference."""

import collections
import functools
import itertools
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lpdip import checks
from lpdip.sensor import CFA, Noise
from lpdip_kernels import Array

HELD = 8  # the frames that are in memory together, to tell what is in all of them


class Unusable(ValueError):
    """Why a frame is left out."""


@dataclass(frozen=True, eq=False)
class Frame:
    """A mosaic, or an image of (height, width) or (height, width, channels)."""

    readings: Array
    cfa: CFA | None = None
    noise: Noise | None = None  # what its file says
    exposure: float | None = None  # seconds
    opacity: Array | None = None  # the fourth of four channels, which is not merged
    file: Any = None  # what it was read from, so that a result can be written like it

    def __str__(self) -> str:
        height, width, *channels = self.readings.shape
        kind = f"{channels[0]} channels" if channels else self.cfa or "grey"
        return f"{width}×{height} pixels, {kind}"

    def require_like(self, reference: str) -> None:
        """Raise unless `reference` describes this frame too."""
        if str(self) != reference:
            raise Unusable(f"it has {self}, and the reference has {reference}")


class Source(NamedTuple):
    """A frame's name, and a way to get it that can be sent to another machine."""

    name: str
    load: Callable[[], Frame]


class Opening(NamedTuple):
    """The reference and the first few other frames, by name; and the frames still to be read."""

    held: list[tuple[str, Frame]]
    rest: Iterator[Source]


def leave_out(name: str, error: Exception) -> None:
    warnings.warn(f"{name} is left out: {error}", stacklevel=2)


def sources_of(frames: Iterable[Any], cfa: CFA | None) -> Iterator[Source]:
    """Each array is copied, since an iterator may fill the same one again."""
    for index, values in enumerate(frames):
        own = values.copy() if hasattr(values, "dtype") and hasattr(values, "copy") else values
        yield Source(f"frame {index}", functools.partial(_frame_of, own, cfa))


def _frame_of(values: Any, cfa: CFA | None) -> Frame:
    readings = checks.real_array(values, "a frame")
    if readings.ndim not in ((2,) if cfa else (2, 3)):
        axes = "(height, width)" + ("" if cfa else " or (height, width, channels)")
        raise Unusable(f"its shape is {readings.shape}, not {axes}")
    if readings.shape[2:] == (4,):
        return Frame(readings[..., :3], opacity=readings[..., 3:])
    return Frame(readings, cfa)


def open_frames(sources: Iterable[Source], reference: int | None) -> Opening:
    """By default the reference is the first frame that can be read and is of the usual kind."""
    held, rest = [], iter(sources)
    if reference is not None:
        chosen, rest = _taken_out(sources, reference)
        held.append((chosen.name, chosen.load()))
    for source in rest:
        try:
            held.append((source.name, source.load()))
        except (ValueError, OSError) as error:
            leave_out(source.name, error)
        if len(held) == HELD:
            break
    if not held:
        raise ValueError("there is no frame to merge")
    kinds = collections.Counter(str(frame) for _, frame in held[: HELD if reference is None else 1])
    usual, alike = kinds.most_common(1)[0][0], []
    for name, frame in held:
        try:
            frame.require_like(usual)
            alike.append((name, frame))
        except Unusable as error:
            leave_out(name, error)
    return Opening(alike, rest)


def _taken_out(sources: Iterable[Source], index: int) -> tuple[Source, Iterator[Source]]:
    """One source, and all the others in their order."""
    rest = iter(sources)
    earlier = itertools.islice(rest, index)
    waiting = list(earlier) if isinstance(sources, Sequence) or index < HELD else _on_disk(earlier)
    if (chosen := next(rest, None)) is None:
        raise ValueError(f"reference is {index}, but there are fewer frames: they count from 0")
    return chosen, itertools.chain(waiting, rest)


def _on_disk(sources: Iterator[Source]) -> Iterator[Source]:
    """Set arrays aside until the reference has come."""
    file, names = tempfile.TemporaryFile(), []  # noqa: SIM115
    for source in sources:
        try:
            frame = source.load()
        except ValueError as error:
            leave_out(source.name, error)
            continue
        np.save(file, checks.on_host(frame.readings))
        names.append((source.name, frame.cfa))

    def again() -> Iterator[Source]:
        with file:
            file.seek(0)
            for name, cfa in names:
                yield Source(name, functools.partial(Frame, np.load(file), cfa))

    return again()
