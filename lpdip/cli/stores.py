"""From one OME-Zarr image to another, block by block: in bounded memory, and resumably.

The result grows in NAME.unfinished.zarr, beside a journal of the blocks that it holds. It gets its
description, and then its name, only once it is whole.
"""

import contextlib
import dataclasses
import math
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from lpdip import checks
from lpdip.cli import cluster
from lpdip.cli.options import check_units
from lpdip.cli.pictures import is_ordinary, part_of, summary
from lpdip.cli.task import FileTask
from lpdip.io import Picture, ome_zarr
from lpdip.io.files import is_store, reading, require, suffix_of
from lpdip.io.formats import ZARR
from lpdip.io.geometry import regridded
from lpdip.io.images import fitted
from lpdip.pipeline.frames import Index

Report = Callable[[float], None]
CODEC_THREADS = 2  # Decoding is a small part of the work.


def piecewise(task: FileTask, options: Namespace) -> FileTask:
    """`task`, made to run block by block if it can. Otherwise its image is read whole."""
    if not (is_store(task.source) and suffix_of(task.target) == ".zarr"):
        return task
    if options.crop or options.depth in ("8", "16") or not hasattr(task.job, "restore_stored"):
        return task
    job = Piecewise(task.job, options.depth == "float", options.scheduler)
    return dataclasses.replace(task, job=job, draft=task.target.with_suffix(".unfinished.zarr"))


@dataclasses.dataclass(frozen=True)
class Piecewise:
    """Around a `job` that has `factor`, `stored_parts` and `restore_stored`."""

    job: Any
    as_floats: bool
    scheduler: str | None

    def suffix_for(self, source: Path) -> str:
        return ".zarr"

    def __call__(
        self, source: Path, target: Path, software: Callable[[], str], report: Report
    ) -> str:
        # Each further thread would reserve 72 MiB of addresses, which count under `ulimit -v`.
        require("zarr", "OME-Zarr").config.set({"threading.max_workers": CODEC_THREADS})
        with reading(source, "Zarr"):
            array, picture = ome_zarr.opened(source.absolute())
        if (parts := self.job.stored_parts(picture)) is None:
            return self.job(source, target, software, report)
        check_units("--sigma", self.job.noise.sigma, picture.white)
        shape, factor = list(picture.pixels.shape), self.job.factor
        for axis in map(picture.axes.index, "YX"):
            shape[axis] *= factor
        result = regridded(picture, np.broadcast_to(0, shape), factor=factor)
        result = result.but(metadata=result.metadata.but(software=software()))

        journal = target / "journal.txt"
        lines = journal.read_text().splitlines() if journal.exists() else []
        if is_resumed := software() in lines:
            written = ome_zarr.reopened(target)
        else:
            written = ome_zarr.create(target, result, "f4" if self.as_floats else array.dtype)
            journal.write_text(f"{software()}\n")
        done = frozenset(lines if is_resumed else ())

        remarks = [f"resumed after {len(done) - 1} block(s)"] * is_resumed
        places = list(np.ndindex(*(shape[axis] for axis in parts.apart)))
        with (
            cluster.connect(self.scheduler)
            if self.scheduler
            else contextlib.nullcontext() as client
        ):
            for number, place in enumerate(places):
                fixed = dict(zip((picture.axes[axis] for axis in parts.apart), place, strict=True))
                index = tuple(map(fixed.get, picture.metadata.stack.axes))
                view, advance = Part(array, index, source), part_of(report, number, len(places))
                out = Result(written, index, target, view, factor, done)
                remarks += self.job.restore_stored(view, out, advance, picture, number, client)[1]
        ome_zarr.finish(target, result)
        journal.unlink()
        return summary(remarks)


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """A plane or a volume of a stored array, with a last axis of one channel. Slicing reads it."""

    array: Any
    index: tuple[int | None, ...]  # along each of the array's axes; None for the part's own
    path: Path

    @property
    def shape(self) -> tuple[int, ...]:
        return *(n for n, at in zip(self.array.shape, self.index, strict=True) if at is None), 1

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def located(self, key: Index) -> Index:
        """The array's own key, for one that has an entry for each of the part's axes."""
        entries = iter(key)
        return tuple(next(entries) if at is None else at for at in self.index)

    def __getitem__(self, key: Index) -> np.ndarray:
        with reading(self.path, "Zarr"):
            return self.array[self.located(key)][..., None]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        checks.require_memory(math.prod(self.shape) * self.dtype.itemsize, f"all of {self.path}")
        return self[(slice(None),) * self.ndim]


@dataclasses.dataclass(frozen=True, eq=False)
class Result(Part):
    """Takes floats, stores them as a file's writer would, and notes each block in the journal."""

    source: Part
    factor: int
    done: frozenset[str]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32)

    def is_finished(self, key: Index) -> bool:
        return repr(self.located(key)) in self.done

    def __setitem__(self, key: Any, values: np.ndarray) -> None:
        picture = Picture(values, True, stored_as=self.array.dtype)
        if self.source.dtype.kind == "f":  # It may have gaps, which are to be marked again.
            plane = (slice(x.start // self.factor, x.stop // self.factor) for x in key[-3:-1])
            missing = ~is_ordinary(self.source[(*key[:-3], *plane, key[-1])])
            missing = missing.repeat(self.factor, -3).repeat(self.factor, -2)
            picture = picture.but(filled=missing & is_ordinary(values))
        self.array[self.located(key)] = fitted(picture, ZARR, None).pixels[..., 0]
        with open(self.path / "journal.txt", "a") as journal:
            print(self.located(key), file=journal)
