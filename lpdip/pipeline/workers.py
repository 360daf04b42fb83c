"""Running tiles' tasks, here or on an executor."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lpdip.executors import in_order, open_on_worker
from lpdip.methods.protocol import Observation, Report, Restorer, Tile
from lpdip.pipeline.errors import standard_error
from lpdip.pipeline.finish import Finish
from lpdip_kernels import Array, Kernels, export

PIXELS_IN_FLIGHT = 2**25  # On an executor, this bounds the results that wait for their turn.


@dataclass(frozen=True, eq=False)
class TileTask:
    """One tile's work, small enough to send to another machine."""

    restorer: Restorer
    part: Observation
    seed: int
    finish: Finish
    computes_errors: bool = False

    def run(self, kernels: Kernels, report: Report) -> Array:
        with kernels:
            tile, restore = self.part.load(kernels), functools.partial(self._restored, report)
            if self.computes_errors:
                result = standard_error(restore, tile, self.part, self.seed)
            else:
                result = restore(tile)
            return export(result, self.part.raw, kernels)

    def _restored(self, report: Report, tile: Tile) -> Array:
        kernels, (wide, inside) = tile.kernels, tile.widened()

        def finished(image: Array) -> Array:
            return self.finish(kernels.asarray(image), wide)[inside]

        def finishing(step: int, total: int, image: Callable[[], Array] | None = None) -> None:
            report(step, total, image and (lambda: finished(image().copy())))

        image = self.restorer(wide, kernels, np.random.default_rng(self.seed), finishing)
        if not np.isfinite(float(image.sum())):
            raise RuntimeError("the method diverged: its result is not finite")
        return finished(image)


def run_here(
    tasks: Iterator[TileTask], reports: Iterator[Report], kernels: Kernels
) -> Generator[Array, None, None]:
    for task, report in zip(tasks, reports, strict=True):
        yield _run_to_the_end(task, kernels, report)


def _run_to_the_end(task: TileTask, kernels: Kernels, report: Report) -> Array:
    """Run `task`, and report its last step if it does not, as when a solver converges early."""
    last = (0, 1)

    def note(step: int, total: int, image: Callable[[], Array] | None = None) -> None:
        nonlocal last
        last = (step, total)
        report(step, total, image)

    result = task.run(kernels, note)
    if last[0] < last[1]:
        report(last[1], last[1], lambda: result)
    return result


@dataclass
class Worker:
    """Runs tasks on an executor. It opens `device` there, so "auto" is that machine's own GPU."""

    device: str
    has_ended: bool = False

    def restore_tile(self, task: TileTask) -> Array:
        return task.run(open_on_worker(self.device, task.part.raw), self._stop_if_ended)

    def _stop_if_ended(self, step: int, total: int, image: object = None) -> None:
        if self.has_ended:
            raise RuntimeError("the job that this tile belongs to has ended")


def run_on(
    executor: Any, tasks: Iterator[TileTask], reports: Iterator[Report], device: str, pixels: int
) -> Generator[Array, None, None]:
    """The results of tiles of at most so many `pixels`, in order."""
    worker, window = Worker(device), PIXELS_IN_FLIGHT // pixels + 1
    try:
        with contextlib.closing(in_order(executor, worker.restore_tile, tasks, window)) as results:
            for (_, wait), report in zip(results, reports, strict=True):
                result = wait()
                report(1, 1, lambda result=result: result)  # type: ignore[misc]
                yield result
    finally:
        worker.has_ended = True  # This stops the tiles that are running in this process.
