"""A command's work on one file, which can run anywhere and is not done twice.

Every output names its job: a digest of the input's bytes and the options. That is how a rerun
tells finished work from a file that only has the same name.
"""

import functools
import gzip
import hashlib
import os
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from lpdip import __version__
from lpdip.cli import paths
from lpdip.io.files import is_store, suffix_of
from lpdip_kernels.files import replace

SEARCHED_BYTES = 2**20  # The name of an output's job is sought this far from each of its ends.

Report = Callable[[float], None]  # It takes the fraction of the work that is done.
Software = Callable[[], str]  # It gives the text by which an output names lpdip and its job.
Item = TypeVar("Item")


class FileJob(Protocol):
    """A command's work on one file. It is pickled for a cluster."""

    def suffix_for(self, source: Path) -> str:
        """The suffix of the output, when that goes in a folder and --format is not given."""

    def __call__(self, source: Path, target: Path, software: Software, report: Report) -> str:
        """Write `target`, report the fraction done on the way, and return a remark or ""."""


@dataclass(frozen=True)
class FileTask:
    """A job with its input and output. Calling it writes the `draft`, and `publish` moves that."""

    job: FileJob
    settings: bytes  # The options that affect the result, and digests of the files that they name.
    source: Path
    target: Path
    draft: Path  # Only the command itself moves it into place, so a lost worker leaves nothing.
    overwrite: bool
    resumable: bool  # Whether even an NPY output is to name its job, as it must in a batch.

    @functools.cached_property
    def name(self) -> str:
        """Found only when needed, so that an oversized input is refused without being read."""
        return f"job {hashlib.sha256(self.settings + digest(self.source)).hexdigest()[:16]}"

    def software(self) -> str:
        return f"lpdip {__version__} {self.name}"

    def __call__(self, report: Report = lambda fraction: None) -> str | None:
        """The job's remark, or None if the work was already done."""
        if not self.draft.parent.is_dir():
            raise ValueError(f"a worker cannot see {self.target.parent}: use a shared file system")
        if os.path.lexists(self.target) and not self.overwrite:
            if mentions(self.target, self.name):
                return None
            raise ValueError(
                f"{self.target} exists, and was not made from this input with these options: "
                "give --overwrite to replace it"
            )
        try:
            remark = self.job(self.source, self.draft, self.software, report)
            if self.resumable and suffix_of(self.draft) == ".npy":
                # NPY has no metadata, but NumPy ignores what follows the array.
                with open(self.draft, "a") as file:
                    file.write(f"{self.software():64}")
        except OSError as error:
            if error.filename == str(self.draft):
                error.filename = str(self.target)  # This is the name that the user knows.
            raise
        return remark

    def publish(self) -> None:
        # A file of that name may have appeared during the work.
        paths.check_target(self.target, [self.source], self.overwrite)
        replace(self.draft, self.target)


# Tasks, each with a function that returns what the task returned, or raises what it raised.
Outcomes = Iterator[tuple[FileTask, Callable[[], str | None]]]


def with_progress(items: Sequence[Item], report: Report) -> Iterator[tuple[Item, Report]]:
    """Each item, with a function that reports its progress as an equal share of the whole."""
    count = len(items)  # The functions must not hold on to the items, which may be large.

    def report_share(done: int, fraction: float) -> None:
        report((done + fraction) / count)

    return ((item, functools.partial(report_share, done)) for done, item in enumerate(items))


def digest(path: Path) -> bytes:
    """The SHA-256 of a file, or of the names and contents of all the files in a folder."""
    if path.is_dir():
        files = sorted(each for each in path.rglob("*") if each.is_file())
        named = (os.fsencode(each.relative_to(path).as_posix()) + digest(each) for each in files)
        return hashlib.sha256(b"".join(named)).digest()
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def mentions(path: Path, job: str) -> bool:
    """Whether lpdip wrote the file or store, for a job whose name starts with `job`."""
    if is_store(path):
        return any(
            mentions(file, job) for file in (path / "zarr.json", path / ".zattrs") if file.exists()
        )
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else open(path, "rb") as file:
            ends = file.read(SEARCHED_BYTES)
            file.seek(max(0, file.seek(0, os.SEEK_END) - SEARCHED_BYTES))
            ends += file.read()
    except (EOFError, gzip.BadGzipFile, zlib.error):  # A damaged file is not finished work.
        return False
    return re.search(rb"lpdip \S+ " + job.encode(), ends) is not None
