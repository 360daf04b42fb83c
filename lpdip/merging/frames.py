"""Frames that are read only when their turn comes, and the record of what became of each."""

import functools
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lpdip import checks
from lpdip.sensor import CFA, Noise
from lpdip_kernels import Array


class Unfit(ValueError):
    """Why a frame is left out though nothing is wrong with its file: cloud, blur or motion."""

    status = "unfit"


class NotALight(Unfit):
    """A dark, a flat or an earlier result lies among the frames."""

    status = "not a light"


@dataclass(frozen=True, eq=False)
class InputFrame:
    """A mosaic, or an image of (height, width) or (height, width, channels)."""

    readings: Array
    cfa: CFA | None = None
    noise: Noise | None = None  # What its file says of the noise.
    exposure: float | None = None  # In seconds.
    opacity: Array | None = None  # The fourth of four channels, which is not merged.
    kind: str | None = None  # What its header calls it: "light", "dark", "flat" or "bias".
    balance: np.ndarray | None = None  # The white balance that its file gives.
    file: Any = None  # What it was read from, so that a result can be written like it.

    def __str__(self) -> str:
        height, width, *channels = self.readings.shape
        colours = f"{channels[0]} channels" if channels else self.cfa or "grey"
        return f"{width}×{height} pixels, {colours}"

    def require_like(self, description: str) -> None:
        """Raise unless the reference's `description` fits this frame too."""
        if str(self) != description:
            raise ValueError(f"it has {self}, and the reference has {description}")


class FrameRecord(NamedTuple):
    """What became of one frame. A measurement that was not made is NaN.

    Attributes
    ----------
    number : int
        Its place among the frames, from 0.
    name : str
    status : str
        "reference" or "used"; or else "unfit", "failed" or "not a light".
    exposure : float or None
        In seconds, as its file says.
    signal, noise : float
        The scene's brightness, and the noise's deviation at equal brightness, over the reference's.
    sharpness : float
        The contrast of its fine detail, over that of a typical frame.
    weight : float
        What it counts for in the sum, over what a typical frame does.
    x, y, rotation : float
        The scene's median shift from the reference, in pixels, and its turn, in degrees.
    rejected : float
        The fraction of its area that was rejected.
    reason : str
        Why it was left out.
    """

    number: int
    name: str
    status: str = "used"
    exposure: float | None = None
    signal: float = np.nan
    noise: float = np.nan
    sharpness: float = np.nan
    weight: float = np.nan
    x: float = np.nan
    y: float = np.nan
    rotation: float = np.nan
    rejected: float = np.nan
    reason: str = ""

    def left_out(self, error: Exception) -> "FrameRecord":
        return self._replace(status=getattr(error, "status", "failed"), reason=str(error))


class FrameSource(NamedTuple):
    """A frame's blank record, and a way to read it that can be sent to another machine."""

    record: FrameRecord
    load: Callable[[], InputFrame]


def sources_of(frames: Iterable[Any], cfa: CFA | None, in_any_order: bool) -> Iterable[FrameSource]:
    """The caller's arrays as sources: a sequence of them, if they are wanted `in_any_order`."""
    if isinstance(frames, list | tuple) or hasattr(frames, "ndim"):
        return [_source(number, values, cfa) for number, values in enumerate(frames)]
    if in_any_order:
        return Spool(frames, cfa)
    return (_source(number, _copied(values), cfa) for number, values in enumerate(frames))


def _copied(values: Any) -> Array:
    """On its own device. An iterator may fill the same array again."""
    with checks.kernels_beside(readings := checks.real_array(values, "a frame")):
        return readings.copy()


class Spool(Sequence[FrameSource]):
    """An iterator's arrays, kept in a temporary file so that they can be read again."""

    def __init__(self, frames: Iterable[Any], cfa: CFA | None) -> None:
        self.file, self.cfa, self.offsets = tempfile.TemporaryFile(), cfa, []  # noqa: SIM115
        for values in frames:
            self.offsets.append(self.file.tell())
            np.save(self.file, checks.on_host(checks.real_array(values, "a frame")))

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, number: Any) -> Any:
        self.file.seek(self.offsets[number])
        return _source(number, np.load(self.file), self.cfa)

    def __del__(self) -> None:
        self.file.close()


def _source(number: int, values: Any, cfa: CFA | None) -> FrameSource:
    load = functools.partial(_frame_of, values, cfa)
    return FrameSource(FrameRecord(number, f"frame {number}"), load)


def _frame_of(values: Any, cfa: CFA | None) -> InputFrame:
    readings = checks.real_array(values, "a frame")
    if readings.ndim not in ((2,) if cfa else (2, 3)):
        axes = "(height, width)" + ("" if cfa else " or (height, width, channels)")
        raise ValueError(f"its shape is {readings.shape}, not {axes}")
    if readings.shape[2:] == (4,):
        return InputFrame(readings[..., :3], opacity=readings[..., 3:])
    return InputFrame(readings, cfa)
