"""The way that every restoration goes: prepare, a method in tiles, finish."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lpdip import checks
from lpdip.executors import in_order
from lpdip.methods import as_method
from lpdip.methods.protocol import Layout, Method, Observation
from lpdip.operators import Operator
from lpdip.operators.adapters import Slicewise
from lpdip.pipeline import sampling, tiling, workers
from lpdip.pipeline.errors import why_no_error
from lpdip.pipeline.finish import Finish, Strength
from lpdip.pipeline.frames import BLOCK_VALUES, Frames, Index, Resumable, empty_result, is_stored
from lpdip.pipeline.info import Info
from lpdip.pipeline.prepare import measured_noise, prepare
from lpdip.pipeline.progress import Step, Tracker, progress_bar
from lpdip.pipeline.slices import EACH_APART, EMPTY, differ_in_noise, is_empty
from lpdip.sensor import Noise
from lpdip_kernels import Array, Kernels, open_kernels

Listener = Callable[[Step], object]

BLOCKS_IN_FLIGHT = 64  # On a cluster. Beyond so many workers, writing their results is the limit.


@dataclass(frozen=True, eq=False)
class Block:
    """A frame or a part of one, described without its readings."""

    index: tuple[int, ...]  # of the frame, in its stack
    piece: tiling.Piece
    is_cut: bool
    shape: tuple[int, ...]  # of its image, with the margins
    operator: Operator
    noise: Noise
    seed: int | None  # None if it is the job's only block

    @property
    def place(self) -> Index:
        return *self.index, *self.piece.written

    def read(self, source: Frames) -> Array:
        within = self.piece.readings(self.operator.stride) if self.is_cut else ()
        values = source.read((*self.index, *within))
        return values[..., 0] if self.operator.colour_axis is None else values


@dataclass(frozen=True)
class Job:
    """The options that `demosaic`, `restore` and `merge` share, checked before any work."""

    method: Method
    rng: np.random.Generator
    device: str
    tile: int | None
    callback: Listener | None
    progress: bool
    executor: Any
    strength: Strength
    keep_defects: bool
    correct: bool = True
    gains: np.ndarray | None = None  # The channels of the scene's grey, where they are known.
    spacing: tuple[float, ...] | None = None
    of_errors: bool = False  # Whether the job gives its result's standard errors instead.
    measures_each: bool = False  # Whether each frame of a stack gets its own noise estimate.

    @classmethod
    def checked(
        cls, *, method: Method | str, rng: Any, tile: int | None, strength: Any, **others: Any
    ) -> Job:
        tile = None if tile is None else checks.whole_number(tile, "tile", least=8)
        method, rng, strength = as_method(method), checks.generator(rng), Strength.of(strength)
        job = cls(method, rng, tile=tile, strength=strength, **others)
        if job.callback is not None and not callable(job.callback):
            raise TypeError(f"callback must be a function of one argument, not {job.callback!r}")
        if job.executor is not None and not hasattr(job.executor, "submit"):
            raise TypeError(f"executor must be an Executor or a Dask Client, not {job.executor!r}")
        return job

    def restored(self, readings: Array, operator: Operator, sigma: Any) -> tuple[Array, Info]:
        """The image of one frame, with its channels last, from readings as `operator` has them."""
        shape = operator.image_shape(readings.shape)
        checks.require_pixel_limit(shape, "the result")
        target = Frames(empty_result(shape, readings), len(shape) - 1)
        source = Frames(readings, None if operator.colour_axis is None else readings.ndim - 1)
        return target.array, self.fill(target, source, operator, sigma)

    def fill(self, target: Frames, source: Frames, operator: Operator, sigma: Any) -> Info:
        """Restore frames of readings that share their operator, into `target`."""
        operator.require_usable()
        whole = self._with_depth(operator, source.shape)
        sample = source.read()[None] if operator.reach is None else sampling.planes_of(source)
        is_image = operator.reach is not None and operator.cfa is None
        if is_image and (fill := sampling.fill_of(source.array, sample)) is not None:
            source = dataclasses.replace(source, fill=fill)
            sample = sampling.planes_of(source)
        sample = sample[..., 0] if operator.colour_axis is None else sample
        noise = measured_noise(sample, operator, sigma)
        is_stack = sigma is None and is_image and operator.axes == 2
        job = dataclasses.replace(self, measures_each=is_stack and differ_in_noise(sample, noise))
        again = dataclasses.replace(job, rng=copy.deepcopy(self.rng), of_errors=True)
        del sample
        operator = operator if job.measures_each else whole
        notes = [EACH_APART] * job.measures_each + job._fill(target, source, operator, noise)
        if reason := why_no_error(self.method):
            return Info(self.strength.applied_to(noise), [*notes, reason], lambda: None)

        def errors() -> Array:
            room = empty_result(target.array.shape, source.array)
            room[...] = 0  # Opacity, which is carried over, has no error.
            quiet = dataclasses.replace(again, callback=None, executor=None)
            quiet._fill(dataclasses.replace(target, array=room), source, operator, noise)
            return room

        return Info(self.strength.applied_to(noise), notes, errors)

    @contextlib.contextmanager
    def listeners(self) -> Iterator[list[Listener]]:
        with contextlib.ExitStack() as stack:
            listeners = [] if self.callback is None else [self.callback]
            if self.progress:
                listeners.append(stack.enter_context(progress_bar(type(self.method).__name__)))
            yield listeners

    def _with_depth(self, operator: Operator, shape: tuple[int, ...]) -> Operator:
        """The operator of a volume, if the last axis of a stack of this shape is one's depth."""
        method, stack, channels = self.method, shape[:-3], shape[-1]
        if getattr(method, "axes", 2) < operator.axes:
            raise ValueError(f"{type(method).__name__} cannot restore through a 3-D operator")
        is_volume = channels == 1 if self.spacing is None else len(self.spacing) == 3
        is_stack = operator.axes == 2 and operator.pointwise and stack and stack[-1] > 1
        if is_volume and is_stack and getattr(method, "axes", 2) == 3:
            return Slicewise(operator)
        return operator

    def _fill(self, target: Frames, source: Frames, operator: Operator, noise: Noise) -> list[str]:
        """Restore each block of each frame, and return the notes on them."""
        blocks, notes = self._blocks(target, source, operator, noise), []
        is_spread = self.executor is not None and isinstance(target.array, Resumable)
        waiting = [block for block in blocks if not target.is_finished(block.place)]
        with checks.kernels_beside(source.array), self.listeners() as listeners:
            spans = itertools.pairwise(
                np.linspace(0, 1, len(blocks) + 1)[-len(waiting) - 1 :].tolist()
            )
            trackers = (
                Tracker(s, listeners, b.piece.region) for s, b in zip(spans, waiting, strict=True)
            )
            if not is_spread:
                for block, tracker in zip(waiting, trackers, strict=True):
                    raw = block.read(source)
                    with target.filling(block.place, block.shape, block.piece.kept, raw) as image:
                        notes += self._restore_block(image, raw, block, source.fill, tracker)
                return list(dict.fromkeys(notes))
            alone = dataclasses.replace(self, executor=None, callback=None)
            results = in_order(self.executor, alone._on_worker, waiting, BLOCKS_IN_FLIGHT, source)
            with contextlib.closing(results):
                for (block, wait), tracker in zip(results, trackers, strict=True):
                    image, found = wait()
                    target.write(block.place, image)
                    notes += found
                    tracker.start(1, np.asarray)
                    tracker.stage(1, tiling.Piece.whole(block.shape[:-1]).region)(1, 1)
        return list(dict.fromkeys(notes))

    def _on_worker(self, source: Frames, block: Block) -> tuple[Array, list[str]]:
        """Read and restore a block elsewhere, and return the part of it that is kept."""
        raw = block.read(source)
        image, tracker = empty_result(block.shape, raw), Tracker((0, 1), [], block.piece.region)
        notes = self._restore_block(image, raw, block, source.fill, tracker)
        return image[block.piece.kept], notes

    def _restore_block(
        self, image: Array, raw: Array, block: Block, fill: float | None, tracker: Tracker
    ) -> list[str]:
        """`_restore`, for a block that may be empty, or whose gaps were marked by `fill`."""
        operator, notes = block.operator, []
        if block.seed is not None and is_empty(raw):
            notes = [] if block.is_cut else [EMPTY]
            image[...] = np.nan  # Beyond the edge of a footprint there is nothing to fill from.
        else:
            rng = self.rng if block.seed is None else np.random.default_rng(block.seed)
            job, kernels = dataclasses.replace(self, rng=rng), open_kernels(self.device, raw)
            noise = measured_noise(raw[None], operator, None if self.measures_each else block.noise)
            notes = job._restore(image, raw, operator, noise, kernels, tracker)
            if operator.axes == 3 and operator.pointwise:
                for index in [n for n, plane in enumerate(raw) if is_empty(plane)]:
                    image[index], notes = np.nan, [*notes, EMPTY]
        # A value such as -9999 might be content after all, so it is put back.
        if fill is not None and abs(fill) < checks.LEAST_FILL_VALUE and not self.of_errors:
            missing = np.isnan(raw).repeat(operator.stride, -3).repeat(operator.stride, -2)
            image[missing] = fill
        return notes

    def _blocks(
        self, target: Frames, source: Frames, operator: Operator, noise: Noise
    ) -> list[Block]:
        """The parts of the frames that are read and prepared in turn. A plane in memory is one."""
        stack = target.shape[: -operator.axes - 1]
        # It stands for each frame, to be cut up before any readings are read.
        shape = source.shape[len(stack) : -1 if operator.colour_axis is None else None]
        frame = Observation(np.broadcast_to(0, shape), operator, noise, 1)
        is_whole = operator.axes == 2 and not is_stored(source.array)
        parts = [(tiling.Piece.whole(frame.shape), frame, False)]
        if not is_whole and math.prod(frame.image_shape) > BLOCK_VALUES:
            pixels = BLOCK_VALUES // frame.image_shape[-1]
            pieces = tiling.cut_blocks(frame.shape, self._layout(frame)[0], pixels)
            parts = [(piece, frame.crop(*piece.region), True) for piece in pieces]
        # A seed for each, so that the result does not depend on where or in which run it is made.
        is_only = len(parts) * math.prod(stack) == 1
        return [
            Block(
                index,
                piece,
                is_cut,
                part.image_shape,
                part.operator,
                part.noise,
                None if is_only else int(self.rng.integers(2**63)),
            )
            for index, (piece, part, is_cut) in itertools.product(np.ndindex(stack), parts)
        ]

    def _restore(
        self,
        image: Array,
        raw: Array,
        operator: Operator,
        noise: Noise,
        kernels: Kernels,
        tracker: Tracker,
    ) -> list[str]:
        """Restore one block into `image`, and return the notes on it."""
        home, noise = checks.kernels_beside(raw), self.strength.applied_to(noise)
        prepared = prepare(raw, operator, noise, self.gains, self.keep_defects, self.correct)
        spacing = self.spacing and self.spacing[-operator.axes :]
        observation = dataclasses.replace(prepared.observation, spacing=spacing)
        units = prepared.units.of_errors() if self.of_errors else prepared.units
        layout, side = self._layout(observation)
        copied = (observation.raw is not raw) * observation.raw.nbytes
        held = raw.nbytes + image.nbytes
        pieces = tiling.cut_to_fit(image.shape, layout, side, kernels, held, copied)
        if layout.blend:
            image[...] = 0
        # A seed for each tile, so that the result does not depend on where or when tiles run.
        first_seed, *seeds = self.rng.integers(2**63, size=1 + len(pieces)).tolist()

        def deliver(result: Array) -> Array:
            with home:
                return units.to_caller(home.asarray(result).astype(image.dtype))

        tracker.start(layout.preparation + sum(piece.pixels for piece in pieces), deliver)
        with kernels:
            report = tracker.stage(layout.preparation, tiling.Piece.whole(observation.shape).region)
            rng = np.random.default_rng(first_seed)
            restorer = self.method.prepare(observation, kernels, rng, report)

        finish = Finish(self.strength, self.correct, getattr(self.method, "is_learned", False))
        tasks = (
            workers.Task(restorer, observation.crop(*piece.region), seed, finish, self.of_errors)
            for piece, seed in zip(pieces, seeds, strict=True)
        )
        reports = (tracker.stage(piece.pixels, piece.region) for piece in pieces)
        if self.executor is None:
            results = workers.run_here(tasks, reports, kernels)
        else:
            largest = max(piece.pixels for piece in pieces)
            results = workers.run_on(self.executor, tasks, reports, self.device, largest)
        with contextlib.closing(results):
            for piece, result in zip(pieces, results, strict=True):
                piece.paste(image, result, home)
        units.to_caller(image)
        if not self.of_errors:
            prepared.show_kept_defects(image, raw, operator, home)
        return prepared.notes

    def _layout(self, observation: Observation) -> tuple[Layout, int | None]:
        """The method's, made to suit the operator; and the side of a tile, if that is settled."""
        layout, operator = self.method.layout(observation), observation.operator
        if operator.reach is None:
            if self.tile is not None and self.tile < max(observation.shape):
                raise ValueError("tile does not apply: your own operator needs the whole image")
            return layout, max(observation.shape)
        # Readings that overlap tie pixels together, twice as far as each one looks. A tile with an
        # overhang solves for what lies beyond it, so it needs only to be rid of that edge.
        ties = operator.overhang or (2 * operator.depth_reach, 2 * operator.reach, 0)
        suited = dataclasses.replace(
            layout,
            margin=layout.margin + max(ties[-2:]) + self.strength.reach(operator.cfa),
            depth_margin=layout.depth_margin + ties[0],
            overhang=operator.overhang,
            alignment=math.lcm(layout.alignment, operator.period),
        )
        return suited, self.tile
