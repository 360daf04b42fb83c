"""The way that every restoration goes: prepare, a method in tiles, finish."""

from __future__ import annotations

import contextlib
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
from lpdip.operators import Identity, Operator
from lpdip.pipeline import tiling, workers
from lpdip.pipeline.finish import Strength
from lpdip.pipeline.prepare import measured_noise, prepare
from lpdip.pipeline.progress import Step, Tracker, progress_bar
from lpdip.sensor import CFA, Noise, as_noise, sample
from lpdip_kernels import Array, Kernels, open_kernels

Listener = Callable[[Step], object]
GROUP_VALUES = 2**26  # in the slices that are restored together, which preparing may copy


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
    gains: np.ndarray | None = None  # the channels of the scene's grey, where they are known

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

    def run(self, frames: Array, operator: Operator, sigma: Any, images: Array = None) -> Array:
        """Restore each of a stack of frames of readings, which share their operator and noise.

        The result, (frames, height, width, channels) in their units and on their device, goes to
        `images` if that is given. Both may then have several axes that count frames, of which the
        last runs through the slices of one volume.
        """
        home, kernels = checks.kernels_beside(frames), open_kernels(self.device, like=frames)
        if images is None:
            shape = operator.image_shape(frames.shape[1:])
            checks.require_pixel_limit(shape, "the result")
            images = empty_result((len(frames), *shape), frames)
        *volumes, depth, height, width, channels = images.shape
        is_grey = isinstance(operator, Identity) and channels == 1
        most = getattr(self.method, "slices", 1) if is_grey else 1
        groups = _groups(depth, min(most, max(GROUP_VALUES // (height * width), 1)))
        count = math.prod(volumes) * depth
        with home, self.listeners() as listeners:
            noise = measured_noise(frames, operator, sigma)
            done = 0
            for volume, (start, stop) in itertools.product(np.ndindex(*volumes), groups):
                raw, image, shared = frames[volume][start], images[volume][start], noise
                if stop > start + 1:
                    raw, image = (
                        np.moveaxis(each[volume][start:stop, ..., 0], 0, 2)
                        for each in (frames, images)
                    )
                    shared = as_noise(noise, stop - start)
                span, done = (done / count, (done + stop - start) / count), done + stop - start
                self._restore(image, raw, operator, shared, kernels, listeners, span, is_grey)
        return images

    @contextlib.contextmanager
    def listeners(self) -> Iterator[list[Listener]]:
        with contextlib.ExitStack() as stack:
            listeners = [] if self.callback is None else [self.callback]
            if self.progress:
                listeners.append(stack.enter_context(progress_bar(type(self.method).__name__)))
            yield listeners

    def _restore(
        self,
        image: Array,
        raw: Array,
        operator: Operator,
        noise: Noise,
        kernels: Kernels,
        listeners: list[Listener],
        span: tuple[float, float],
        is_stack: bool,
    ) -> None:
        home = checks.kernels_beside(raw)
        observation, units, hidden = prepare(raw, operator, noise, self.gains, self.keep_defects)
        observation = dataclasses.replace(observation, is_stack=is_stack)
        layout, side = self._layout(observation)
        held, copied = (
            raw.nbytes + image.nbytes,
            (observation.raw is not raw) * observation.raw.nbytes,
        )
        pieces = tiling.cut_to_fit(image.shape, layout, side, kernels, held, copied)
        if layout.blend:
            image[...] = 0
        # A seed for each tile, so that the result does not depend on where or when tiles run.
        first_seed, *seeds = self.rng.integers(2**63, size=1 + len(pieces)).tolist()

        def deliver(result: Array) -> Array:
            with home:
                return units.to_caller(home.asarray(result).astype(image.dtype))

        work = layout.preparation + sum(piece.pixels for piece in pieces)
        tracker = Tracker(work, span, listeners, deliver)
        with kernels:
            whole = slice(0, image.shape[0]), slice(0, image.shape[1])
            rng, report = (
                np.random.default_rng(first_seed),
                tracker.stage(layout.preparation, whole),
            )
            restore = self.method.prepare(observation, kernels, rng, report)

        tasks = (
            workers.Task(restore, observation.crop(*piece.region), seed, self.strength)
            for piece, seed in zip(pieces, seeds, strict=True)
        )
        reports = (tracker.stage(piece.pixels, piece.region) for piece in pieces)
        if self.executor is None:
            results = workers.run_here(tasks, reports, kernels)
        else:
            results = workers.run_on(self.executor, tasks, reports, self.device)
        with contextlib.closing(results):
            for piece, result in zip(pieces, results, strict=True):
                piece.paste(image, result, home)
        units.to_caller(image)
        if hidden.size and operator.cfa is not None:
            _show(image, raw, operator.cfa, hidden, home)

    def _layout(self, observation: Observation) -> tuple[Layout, int | None]:
        """The method's, made to suit the operator; and the side of a tile, if that is settled."""
        layout, operator = self.method.layout(observation), observation.operator
        if operator.reach is None:
            if self.tile is not None and self.tile < max(observation.shape):
                raise ValueError("tile does not apply: your own operator needs the whole image")
            return layout, max(observation.shape)
        margin = layout.margin + 2 * operator.reach  # readings that overlap tie pixels together
        margin += self.strength.reach(operator.cfa)
        alignment = math.lcm(layout.alignment, operator.stride)
        return dataclasses.replace(layout, margin=margin, alignment=alignment), self.tile


def empty_result(shape: tuple[int, ...], readings: Array) -> Array:
    home, dtype = checks.kernels_beside(readings), checks.result_type(readings)
    checks.require_memory(math.prod(shape) * dtype.itemsize, "the result", home)
    with home:
        return home.xp.empty(shape, dtype)


def _groups(depth: int, most: int) -> list[tuple[int, int]]:
    """Nearly equal runs of at most `most` slices."""
    count = -(-depth // most)
    return list(itertools.pairwise(round(depth * run / count) for run in range(count + 1)))


def _show(image: Array, raw: Array, cfa: CFA, places: np.ndarray, home: Kernels) -> None:
    """Make the pixels at some `places` of a mosaic's image agree with their readings."""
    responses = cfa.filters[cfa.indices_at(*places)]
    inverses = responses / (responses**2).sum(axis=1, keepdims=True).clip(1e-300)
    index = tuple(map(home.asarray, places))
    missing = raw[index] - sample(image[index], home.asarray(responses))
    image[index] += (missing[:, None] * home.asarray(inverses)).astype(image.dtype)
