"""What a method is given, and what it gives back.

The pipeline checks the input and prepares an `Observation`, and then calls

    layout = method.layout(observation)
    restore = method.prepare(observation, kernels, rng, report)                 # once a frame
    image = restore(observation.crop(...).load(kernels), kernels, rng, report)  # once a tile

inside `with kernels:`. Methods work in the units of `lpdip.observation`, and know nothing of
cameras, stars or defects. No setting may depend on the device.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from lpdip.observation import Evidence, Observation, Tile
from lpdip_kernels import Array, Kernels

__all__ = [
    "Evidence",
    "Layout",
    "Method",
    "Observation",
    "Report",
    "Restorer",
    "Tile",
    "unreported",
]


@dataclass(frozen=True)
class Layout:
    """How a method's work may be cut into tiles."""

    side: int  # of a tile without its margins, unless the caller or the memory says otherwise
    margin: int  # the context that a tile needs on each side, where the image has it
    bytes_per_pixel: int  # at the peak of restoring a tile in float32, margins included
    alignment: int = 1  # a tile and its margin start at a multiple of this
    blend: bool = False  # tiles disagree: fade across their margins instead of cutting them off
    preparation: float = 0  # `prepare` takes as long as restoring this many pixels
    depth: int = 64  # a volume's tile has at most this many slices, without its margins
    depth_margin: int = 0  # the slices of context that it needs on each side
    overhang: tuple[int, ...] = ()  # the operator's, which the pipeline fills in


class Report(Protocol):
    def __call__(self, step: int, total: int, image: Callable[[], Array] | None = None) -> None:
        """Say that `step` of `total` steps are done. It is cheap: call it after every step.

        `image()` gives the current estimate of the tile (of the whole frame, in `prepare`) as a
        restorer would return it. It is called only during the report, only if the user asks, and
        must not change the course of the fit. An exception from a report ends the job.
        """


class Restorer(Protocol):
    """Restores one tile. It must be picklable, hold no device arrays, and be thread-safe."""

    def __call__(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        """The tile's image in working units: float32 of `tile.image_shape`, on the device."""


@runtime_checkable
class Method(Protocol):
    """A way to restore tiles. It is a frozen dataclass of settings, checked when it is made.

    It may have three attributes. With `axes = 3` it is given volumes as well as planes; otherwise a
    stack comes to it slice by slice. With `gives_errors = True`, the standard errors of its results
    are measured by probing it with noise, which suits a method that is stable and has converged.
    With `is_learned = True`, its results are checked against the readings for the gross errors
    that a trained network makes on unfamiliar scenes.
    """

    def layout(self, observation: Observation) -> Layout:
        """Say quickly how the work may be cut into tiles, or refuse the job by raising."""

    def prepare(
        self, observation: Observation, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Restorer:
        """Do the work that all tiles share, at a cost that does not grow with the frame."""


def unreported(step: int, total: int, image: Callable[[], Array] | None = None) -> None:
    """The `Report` of work that nobody watches."""
