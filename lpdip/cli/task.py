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
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from lpdip import __version__
from lpdip.cli import paths
from lpdip.io.files import is_store, suffix_of
from lpdip_kernels.files import replace

SEARCHED_BYTES = 2**20  # at each end of an output, for the name of its job


class FileJob(Protocol):
    """A command's work on one file. It is pickled for a cluster."""

    def suffix_for(self, source: Path) -> str:
        """Of the output, in a folder and without --format."""

    def __call__(
        self,
        source: Path,
        target: Path,
        software: Callable[[], str],
        report: Callable[[float], None],
    ) -> str:
        """Write `target`, report the fraction done on the way, and return a remark or ""."""


@dataclass(frozen=True)
class FileTask:
    job: FileJob
    settings: bytes
    source: Path
    target: Path
    draft: Path  # only the command itself moves it into place, so a lost worker leaves nothing
    overwrite: bool
    resumable: bool

    @functools.cached_property
    def name(self) -> str:
        """Found only when needed, so that an oversized input is refused without being read."""
        return f"job {hashlib.sha256(self.settings + digest(self.source)).hexdigest()[:16]}"

    def software(self) -> str:
        return f"lpdip {__version__} {self.name}"

    def __call__(self, report: Callable[[float], None] = lambda fraction: None) -> str | None:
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
                error.filename = str(self.target)  # the name that the user knows
            raise
        return remark

    def publish(self) -> None:
        paths.check_target(self.target, [self.source], self.overwrite)  # it may have appeared since
        replace(self.draft, self.target)


Outcomes = Iterator[tuple[FileTask, Callable[[], str | None]]]  # each call returns or raises


def digest(path: Path) -> bytes:
    if path.is_dir():
        files = sorted(each for each in path.rglob("*") if each.is_file())
        named = (os.fsencode(each.relative_to(path).as_posix()) + digest(each) for each in files)
        return hashlib.sha256(b"".join(named)).digest()
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def mentions(path: Path, job: str) -> bool:
    if is_store(path):
        return any(
            mentions(file, job) for file in (path / "zarr.json", path / ".zattrs") if file.exists()
        )
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else open(path, "rb") as file:
            ends = file.read(SEARCHED_BYTES)
            file.seek(max(0, file.seek(0, os.SEEK_END) - SEARCHED_BYTES))
            ends += file.read()
    except (EOFError, gzip.BadGzipFile, zlib.error):  # a damaged file is not finished work
        return False
    return re.search(rb"lpdip \S+ " + job.encode(), ends) is not None
