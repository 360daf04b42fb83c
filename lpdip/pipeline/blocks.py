"""Going through a stack of frames one *block* at a time, so that it need not fit in memory.

A block is read, prepared and written as a whole. It is a frame, or a part of a very large one.
Within a block, the method works on smaller tiles.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lpdip import checks
from lpdip.executors import in_order
from lpdip.observation import Observation
from lpdip.operators import Operator
from lpdip.pipeline import tiling
from lpdip.pipeline.frames import BLOCK_VALUES, Frames, Index, Resumable, empty_result, is_stored
from lpdip.pipeline.prepare import measured_noise
from lpdip.pipeline.progress import Tracker
from lpdip.pipeline.slices import EMPTY, is_empty
from lpdip.pipeline.stages import layout_for, restore_into
from lpdip.sensor import Noise
from lpdip_kernels import Array

if TYPE_CHECKING:
    from lpdip.pipeline.job import Job

BLOCKS_IN_FLIGHT = 64  # On a cluster. Beyond so many workers, writing their results is the limit.


@dataclass(frozen=True, eq=False)
class Block:
    """Where a block lies, and how it was measured."""

    index: tuple[int, ...]  # of its frame, in the stack
    piece: tiling.Piece
    outline: Observation  # its shape, operator and noise, with no real readings
    is_cut: bool  # whether it is only a part of its frame
    seed: int | None  # None if it is the job's only block

    @property
    def place(self) -> Index:
        """Where its result goes."""
        return *self.index, *self.piece.written

    def read(self, source: Frames) -> Array:
        operator = self.outline.operator
        values = source.read(
            self.index + (self.piece.readings(operator.stride) if self.is_cut else ())
        )
        return values[..., 0] if operator.colour_axis is None else values


def fill_blocks(
    target: Frames, source: Frames, operator: Operator, noise: Noise, job: Job
) -> list[str]:
    """Restore each block that `target` does not hold yet, and return the notes on them."""
    blocks, notes = _blocks(target, source, operator, noise, job), []
    waiting = [block for block in blocks if not target.is_finished(block.place)]
    with checks.kernels_beside(source.array), job.listeners() as listeners:
        trackers = (
            Tracker((done / len(blocks), (done + 1) / len(blocks)), listeners, block.piece.region)
            for done, block in enumerate(waiting, len(blocks) - len(waiting))
        )
        if job.executor is None or not isinstance(target.array, Resumable):
            for block, tracker in zip(waiting, trackers, strict=True):
                raw, shape = block.read(source), block.outline.image_shape
                with target.filling(block.place, shape, block.piece.kept, raw) as image:
                    notes += _restore(image, raw, block, source.fill, job, tracker)
        else:  # Each worker reads its own blocks, so the readings never pass through here.
            remote = dataclasses.replace(job, executor=None, callback=None)
            results = in_order(job.executor, _on_worker, waiting, BLOCKS_IN_FLIGHT, remote, source)
            with contextlib.closing(results):
                for (block, wait), tracker in zip(results, trackers, strict=True):
                    image, found = wait()
                    target.write(block.place, image)
                    notes += found
                    tracker.start(1, np.asarray)
                    tracker.stage(1, tiling.Piece.whole(block.outline.shape).region)(1, 1)
    return list(dict.fromkeys(notes))


def _blocks(
    target: Frames, source: Frames, operator: Operator, noise: Noise, job: Job
) -> list[Block]:
    """A plane in memory is never cut, so that its faults are measured on the whole of it."""
    stack = target.shape[: -operator.axes - 1]
    shape = source.shape[len(stack) : -1 if operator.colour_axis is None else None]
    frame = Observation(np.broadcast_to(0, shape), operator, noise, 1)
    may_be_cut = operator.axes == 3 or is_stored(source.array)
    parts = [(tiling.Piece.whole(frame.shape), frame)]
    if is_cut := may_be_cut and math.prod(frame.image_shape) > BLOCK_VALUES:
        pixels = BLOCK_VALUES // frame.image_shape[-1]
        pieces = tiling.cut_blocks(frame.shape, layout_for(frame, job)[0], pixels)
        parts = [(piece, frame.crop(*piece.region)) for piece in pieces]
    # A seed for each, so that the result does not depend on where or in which run it is made.
    is_only = len(parts) * math.prod(stack) == 1
    return [
        Block(index, piece, outline, is_cut, None if is_only else int(job.rng.integers(2**63)))
        for index, (piece, outline) in itertools.product(np.ndindex(stack), parts)
    ]


def _on_worker(job: Job, source: Frames, block: Block) -> tuple[Array, list[str]]:
    """Read and restore a block, and return the part of it that is kept."""
    raw = block.read(source)
    image = empty_result(block.outline.image_shape, raw)
    notes = _restore(image, raw, block, source.fill, job, Tracker((0, 1), [], block.piece.region))
    return image[block.piece.kept], notes


def _restore(
    image: Array, raw: Array, block: Block, fill: float | None, job: Job, tracker: Tracker
) -> list[str]:
    """`restore_into`, for a block that may be empty, or whose gaps were marked by `fill`."""
    operator = block.outline.operator
    if block.seed is not None and is_empty(raw):
        notes = [] if block.is_cut else [EMPTY]
        image[...] = np.nan  # There is nothing to fill it from.
    else:
        if block.seed is not None:
            job = dataclasses.replace(job, rng=np.random.default_rng(block.seed))
        noise = measured_noise(
            raw[None], operator, None if job.measures_each else block.outline.noise
        )
        notes = restore_into(image, raw, operator, noise, job, tracker)
        if operator.axes == 3 and operator.pointwise:
            for index in [n for n, plane in enumerate(raw) if is_empty(plane)]:
                image[index], notes = np.nan, [*notes, EMPTY]
    # A value such as -9999 might be content after all, so it is put back.
    if fill is not None and abs(fill) < checks.LEAST_FILL_VALUE and not job.computes_errors:
        missing = np.isnan(raw).repeat(operator.stride, -3).repeat(operator.stride, -2)
        image[missing] = fill
    return notes
