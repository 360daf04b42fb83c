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
from lpdip.methods import as_method
from lpdip.methods.protocol import Layout, Method, Observation
from lpdip.operators import Operator
from lpdip.operators.adapters import Slicewise
from lpdip.pipeline import tiling, workers
from lpdip.pipeline.errors import why_no_error
from lpdip.pipeline.finish import Finish, Strength
from lpdip.pipeline.frames import Frames, empty_result, is_stored
from lpdip.pipeline.info import Info
from lpdip.pipeline.prepare import measured_noise, prepare
from lpdip.pipeline.progress import Step, Tracker, progress_bar
from lpdip.sensor import Noise
from lpdip_kernels import Array, Kernels, open_kernels

Listener = Callable[[Step], object]

BLOCK_VALUES = 2**25  # Read and prepared at once: with its copy and result, under 400 MiB.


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

    def run(self, frames: Array, operator: Operator, sigma: Any) -> Array:
        return self.restored(frames[0], operator, sigma)[0][None]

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
        again = dataclasses.replace(self, rng=copy.deepcopy(self.rng), of_errors=True)
        operator = self._with_depth(operator, source.shape)
        noise = measured_noise(_sample(source, operator), operator, sigma)
        notes = self._fill(target, source, operator, noise)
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
        home, kernels = checks.kernels_beside(source.array), open_kernels(self.device, source.array)
        stack = target.shape[: -operator.axes - 1]
        # It stands for each frame, to be cut up before any readings are read.
        shape = source.shape[len(stack) : -1 if operator.colour_axis is None else None]
        frame = Observation(np.broadcast_to(0, shape), operator, noise, 1)
        blocks, notes = self._blocks(frame, is_stored(source.array)), {}
        count = math.prod(stack) * len(blocks)
        with home, self.listeners() as listeners:
            for done, (index, block) in enumerate(itertools.product(np.ndindex(stack), blocks)):
                part, within = frame, index
                if len(blocks) > 1:
                    part = frame.crop(*block.region)
                    within = *index, *block.readings(operator.stride)
                raw = _read(source, within, operator)
                shape, place = part.image_shape, (*index, *block.written)
                with target.filling(place, shape, block.kept, raw) as image:
                    span = done / count, (done + 1) / count
                    tracker = Tracker(span, listeners, block.region)
                    found = self._restore(image, raw, part.operator, part.noise, kernels, tracker)
                notes.update(dict.fromkeys(found))
        return list(notes)

    def _blocks(self, frame: Observation, is_stored: bool) -> list[tiling.Piece]:
        """The parts of a frame that are read and prepared in turn. A plane in memory is one."""
        is_whole = frame.operator.axes == 2 and not is_stored
        if is_whole or math.prod(frame.image_shape) <= BLOCK_VALUES:
            return [tiling.Piece.whole(frame.shape)]
        pixels = BLOCK_VALUES // frame.image_shape[-1]
        return tiling.cut_blocks(frame.shape, self._layout(frame)[0], pixels)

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

        finish = Finish(self.strength, self.correct)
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
        # overhang solves for half of that itself.
        looks = 1 if operator.overhang else 2
        suited = dataclasses.replace(
            layout,
            margin=layout.margin + looks * operator.reach + self.strength.reach(operator.cfa),
            depth_margin=layout.depth_margin + looks * operator.depth_reach,
            overhang=operator.overhang,
            alignment=math.lcm(layout.alignment, operator.period),
        )
        return suited, self.tile


def _read(source: Frames, index: Any, operator: Operator) -> Array:
    values = source.read(index)
    return values[..., 0] if operator.colour_axis is None else values


def _sample(source: Frames, operator: Operator) -> Array:
    """A stack of planes to measure the noise on: all of them, or as many as a block holds."""
    stack = source.shape[:-3] if operator.reach is not None else ()
    count = max(BLOCK_VALUES // math.prod(source.shape[-3:]), 1)
    if not stack:
        return _read(source, (), operator)[None]
    if math.prod(stack) <= count:
        return _read(source, (), operator)
    picks = ((np.arange(count) + 0.5) * math.prod(stack) / count).astype(int)
    planes = zip(*(axis.tolist() for axis in np.unravel_index(picks, stack)), strict=True)
    return np.stack([_read(source, index, operator) for index in planes])
