"""Running a method over the tiles of a mosaic, here or on an executor."""

import collections
import contextlib
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lpdip import checks
from lpdip.methods import tiling
from lpdip.methods.progress import Step, Tracker
from lpdip.methods.protocol import Method, Mosaic, Report, Restorer
from lpdip_kernels import Array, Kernels, export, open_kernels

PIXELS_IN_FLIGHT = 2**25  # on an executor; bounds the results that wait for their turn


def result_bytes(raw: Array) -> int:
    return 3 * raw.size * checks.result_type(raw).itemsize


def run(
    method: Method,
    mosaic: Mosaic,
    rng: np.random.Generator,
    device: str,
    side: int | None,
    listeners: list[Callable[[Step], object]],
    executor: Any,
) -> Array:
    """The restored image, in the units and on the device of `mosaic.raw`."""
    height, width = mosaic.shape
    dtype = checks.result_type(mosaic.raw)
    home, kernels = checks.kernels_beside(mosaic.raw), open_kernels(device, like=mosaic.raw)
    free = kernels.free_bytes() - result_bytes(mosaic.raw) * (kernels.device == home.device)
    layout = method.layout(mosaic)
    held = mosaic.raw.nbytes + result_bytes(mosaic.raw)
    pieces = tiling.cut_to_fit(mosaic.shape, layout, side, free, held, kernels.device)
    # A seed for each tile, so that the result does not depend on where or when tiles run.
    first_seed, *seeds = rng.integers(2**63, size=1 + len(pieces)).tolist()

    def deliver(rgb: Array) -> Array:
        with home:
            return home.asarray(rgb, dtype) * mosaic.scale

    work = layout.preparation + sum(piece.pixels for piece in pieces)
    tracker = Tracker(work, listeners, deliver)
    with kernels:
        report = tracker.stage(layout.preparation, (slice(0, height), slice(0, width)))
        restore = method.prepare(mosaic, kernels, np.random.default_rng(first_seed), report)

    tasks = (
        _Task(restore, mosaic.crop(*piece.region), seed)
        for piece, seed in zip(pieces, seeds, strict=True)
    )
    reports = (tracker.stage(piece.pixels, piece.region) for piece in pieces)
    if executor is None:
        results = _run_here(tasks, reports, kernels)
    else:
        results = _run_on(executor, tasks, reports, device)
    with home, contextlib.closing(results):
        image = home.xp.zeros((height, width, 3), dtype)
        for piece, rgb in zip(pieces, results, strict=True):
            piece.paste(image, rgb, home)
        image *= mosaic.scale
    return image


@dataclass(eq=False)
class _Task:
    """One tile's work, small enough to send to another machine."""

    restore: Restorer
    part: Mosaic
    seed: int
    abandoned: bool = False

    def run(self, kernels: Kernels, report: Report) -> Array:
        with kernels:
            tile = self.part.load(kernels)
            rgb = self.restore(tile, kernels, np.random.default_rng(self.seed), report)
            if not np.isfinite(float(rgb.sum())):
                raise RuntimeError("the method diverged: its result is not finite")
            return export(rgb, self.part.raw, kernels)

    def stop_if_abandoned(self, step: int, total: int, image: object = None) -> None:
        if self.abandoned:
            raise RuntimeError("the job that this tile belongs to has ended")


def _run_here(
    tasks: Iterator[_Task], reports: Iterator[Report], kernels: Kernels
) -> Generator[Array, None, None]:
    for task, report in zip(tasks, reports, strict=True):
        yield _run_to_the_end(task, kernels, report)


def _run_to_the_end(task: _Task, kernels: Kernels, report: Report) -> Array:
    """Run `task`, and report its last step if it does not, as when a solver converges early."""
    last = (0, 1)

    def note(step: int, total: int, image: Callable[[], Array] | None = None) -> None:
        nonlocal last
        last = (step, total)
        report(step, total, image)

    rgb = task.run(kernels, note)
    if last[0] < last[1]:
        report(last[1], last[1], lambda: rgb)
    return rgb


def _run_on(
    executor: Any, tasks: Iterator[_Task], reports: Iterator[Report], device: str
) -> Generator[Array, None, None]:
    """Results in order, so that blended tiles add up to the same bits every time."""
    waiting: collections.deque[tuple[_Task, Any]] = collections.deque()
    pixels = 0
    try:
        for report in reports:
            while pixels < PIXELS_IN_FLIGHT and (task := next(tasks, None)):
                waiting.append((task, executor.submit(restore_tile, task, device)))
                pixels += task.part.raw.size
            rgb = waiting[0][1].result()
            pixels -= waiting.popleft()[0].part.raw.size
            report(1, 1, lambda rgb=rgb: rgb)  # type: ignore[misc]
            yield rgb
    finally:
        for task, future in waiting:
            task.abandoned = True  # stops those that are running in this process
            future.cancel()


def restore_tile(task: _Task, device: str) -> Array:
    """What a worker runs. It opens `device` itself, so "auto" is the worker's own GPU."""
    return task.run(open_kernels(device, like=task.part.raw), task.stop_if_abandoned)
