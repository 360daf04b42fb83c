"""Restoring one OME-Zarr image into another, block by block: in bounded memory, and resumably.

Such an image is a *store*: a folder of compressed chunks, which are read only when they are sliced.
The result grows in NAME.unfinished.zarr, beside a journal of the blocks that it holds. It gets its
description, and then its name, only once it is whole.
"""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np

from lpdip import checks
from lpdip.cli import cluster
from lpdip.cli.picture_job import Part, PictureJob, summary
from lpdip.cli.pictures import enlarged_shape, is_ordinary
from lpdip.cli.task import FileTask, Report, Software, with_progress
from lpdip.io import Picture, ome_zarr
from lpdip.io.files import is_store, reading, require, suffix_of
from lpdip.io.formats import ZARR
from lpdip.io.geometry import regridded
from lpdip.io.images import fitted
from lpdip.pipeline.frames import Index

CODEC_THREADS = 2  # Decoding is a small part of the work.
JOURNAL = "journal.txt"  # Its first line names the job, and each further line a finished block.


def blockwise(task: FileTask, scheduler: str | None) -> FileTask:
    """`task`, made to run block by block if it can. Otherwise its image is read whole."""
    job = task.job
    is_store_to_store = is_store(task.source) and suffix_of(task.target) == ".zarr"
    if not (is_store_to_store and isinstance(job, PictureJob)):
        return task
    if job.settings.crop or job.settings.dtype in ("uint8", "uint16"):
        return task
    draft = task.target.with_suffix(".unfinished.zarr")
    return dataclasses.replace(task, job=Blockwise(job, scheduler), draft=draft)


@dataclasses.dataclass(frozen=True)
class Blockwise:
    """A `FileJob` that runs `job` on the parts of a store, without reading any of them whole."""

    job: PictureJob
    scheduler: str | None

    def suffix_for(self, source: Path) -> str:
        return ".zarr"

    def __call__(self, source: Path, target: Path, software: Software, report: Report) -> str:
        # Each further thread would reserve 72 MiB of addresses, which count under `ulimit -v`.
        require("zarr", "OME-Zarr").config.set({"threading.max_workers": CODEC_THREADS})
        with reading(source, "Zarr"):
            array, picture = ome_zarr.opened(source.absolute())
        job, factor = self.job, self.job.factor
        if (parts := job.stored_parts(picture)) is None or job.settings.error:
            return job(source, target, software, report)
        job.check_units(picture.white)
        placeholder = np.broadcast_to(0, enlarged_shape(picture, factor))  # It takes no memory.
        result = regridded(picture, placeholder, factor=factor)
        result = result.but(metadata=result.metadata.but(software=software()))

        journal = target / JOURNAL
        lines = journal.read_text().splitlines() if journal.exists() else []
        if software() in lines:
            written, done = ome_zarr.reopened(target), frozenset(lines) - {software()}
            remarks = [f"resumed after {len(done)} block(s)"]
        else:
            written = ome_zarr.create(target, result, job.stored_type(array.dtype))
            journal.write_text(f"{software()}\n")
            done, remarks = frozenset(), []

        parts = dataclasses.replace(parts, channel_axis=-1)  # `StoredPart` adds this axis.
        letters = [picture.axes[axis] for axis in parts.apart]
        places = list(np.ndindex(*(picture.pixels.shape[axis] for axis in parts.apart)))
        with cluster.connect(self.scheduler) as client:
            for number, (place, advance) in enumerate(with_progress(places, report)):
                # The picture has its channels last, and the store has its own order of axes.
                along = dict(zip(letters, place, strict=True))
                index = tuple(along.get(letter) for letter in picture.metadata.stack.axes)
                readings = StoredPart(array, index, source)
                out = Result(written, index, target, readings, factor, done)
                part = Part(picture, parts, number, readings, out)
                remarks += job.restore_part(part, advance, client)
        ome_zarr.finish(target, result)
        journal.unlink()
        return summary(remarks)


@dataclasses.dataclass(frozen=True, eq=False)
class StoredPart:
    """A plane or a volume of a stored array, with a last axis of one channel. Slicing reads it."""

    array: Any
    index: tuple[int | None, ...]  # Its place along each of the array's axes; None for its own.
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
class Result(StoredPart):
    """Takes floats, stores them as a file's writer would, and notes each block in the journal."""

    source: StoredPart
    factor: int
    done: frozenset[str]  # The journal's lines for the blocks that an earlier run finished.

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
        with open(self.path / JOURNAL, "a") as journal:
            print(self.located(key), file=journal)
