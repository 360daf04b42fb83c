"""Running a job on one file or many, here or on a cluster.

Every output names its job: a digest of the input's bytes and the options. That is how a rerun
tells finished work from a file that only has the same name.
"""

import functools
import gzip
import hashlib
import os
import re
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tqdm import tqdm

from lpdip import __version__
from lpdip.cli import console, paths
from lpdip.cli.options import DEPTHS, names_file
from lpdip.io.files import staging, suffix_of
from lpdip.io.images import FORMATS, format_to_write
from lpdip_kernels import open_kernels

# Options that leave a result as it is.
INCIDENTAL = ("inputs", "output", "format", "overwrite", "device", "scheduler")
SEARCHED_BYTES = 2**20  # at each end of an output, for the name of its job
BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left"


class Job(Protocol):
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
class Task:
    job: Job
    settings: bytes
    source: Path
    target: Path
    draft: Path  # only the command itself moves it into place, so a lost worker leaves nothing
    overwrite: bool
    resumable: bool

    @functools.cached_property
    def name(self) -> str:
        """Found only when needed, so that an oversized input is refused without being read."""
        return f"job {hashlib.sha256(self.settings + _digest(self.source)).hexdigest()[:16]}"

    def software(self) -> str:
        return f"lpdip {__version__} {self.name}"

    def __call__(self, report: Callable[[float], None] = lambda fraction: None) -> str | None:
        """The job's remark, or None if the work was already done."""
        if not self.draft.parent.is_dir():
            raise ValueError(f"a worker cannot see {self.target.parent}: use a shared file system")
        if os.path.lexists(self.target) and not self.overwrite:
            if _mentions(self.target, self.name):
                return None
            raise ValueError(
                f"{self.target} exists, and was not made from this input with these options: "
                "give --overwrite to replace it"
            )
        remark = self.job(self.source, self.draft, self.software, report)
        if self.resumable and suffix_of(self.draft) == ".npy":
            with open(self.draft, "a") as file:  # NPY has no metadata; NumPy ignores what follows
                file.write(f"{self.software():64}")
        return remark

    def publish(self) -> None:
        paths.check_target(self.target, [self.source], self.overwrite)  # it may have appeared since
        os.replace(self.draft, self.target)


Outcomes = Iterator[tuple[Task, Callable[[], str | None]]]  # each call returns or raises


def run(job: Job, options: Namespace, suffixes: Collection[str]) -> int:
    sources, several = paths.expand(options.inputs, suffixes)
    output, extras = Path(options.output), _option_files(options)
    in_folder = several or output.is_dir() or not output.suffix or options.output[-1] in "/\\"
    if in_folder:
        targets = _targets_in(output, sources, job, options.format)
    elif options.format and _as_suffix(options.format) != suffix_of(output):
        raise ValueError(f"--format {options.format} disagrees with the name {output}")
    else:
        targets = {sources[0]: output}
        sources[0].stat()
        paths.check_target(output, [*sources, *extras], options.overwrite)
    for suffix in {suffix_of(target) for target in targets.values()} - {".dng"}:
        example = next(target for target in targets.values() if suffix_of(target) == suffix)
        format_to_write(example, DEPTHS[options.depth])
    if not options.scheduler:
        open_kernels(options.device)

    settings = [  # only those given, so that a release with more options agrees
        (name, value)
        for name, value in sorted(vars(options).items())
        if name not in INCIDENTAL and value is not None and value is not False
    ]
    digest = repr(settings).encode() + b"".join(map(_digest, extras))
    refused = paths.clashes(targets, [*(sources if options.overwrite else targets), *extras])
    folder = output if in_folder else output.parent
    folder.mkdir(parents=True, exist_ok=True)
    with staging(folder) as drafts:
        tasks = [
            Task(job, digest, source, target, drafts / target.name, options.overwrite, in_folder)
            for source, target in targets.items()
            if source not in refused
        ]
        return _finish(tasks, refused, options, several)


def _finish(tasks: list[Task], refused: dict[Path, str], options: Namespace, several: bool) -> int:
    """Run the tasks under one bar. Among several files, a failure is reported and passed over."""
    for source, reason in refused.items():
        console.say(f"lpdip: error: {source}: {reason}")
    tally = Counter(failed=len(refused))
    with tqdm(
        total=len(tasks), bar_format=BAR, disable=None, leave=False, smoothing=0, miniters=0
    ) as bar:
        if options.scheduler:
            from lpdip.cli import cluster

            outcomes = cluster.outcomes(tasks, options.scheduler)
        else:
            outcomes = _local_outcomes(tasks, bar)
        for count, (task, outcome) in enumerate(outcomes, 1):
            try:
                remark = outcome()
                if remark is not None:
                    task.publish()
                    bar.write(f"{task.target}{remark and f'  ({remark})'}")
                tally["skipped" if remark is None else "written"] += 1
            except Exception as error:
                if not several:
                    raise
                cause = console.describe(error)
                named = cause if task.source.name in cause else f"{task.source}: {cause}"
                console.say(f"lpdip: error: {named}")
                tally["failed"] += 1
            bar.update(count - bar.n)
    if several or tally["skipped"]:
        print("{written} written, {skipped} already done, {failed} failed".format_map(tally))
    return 0 if not tally["failed"] else 1 if tally["written"] + tally["skipped"] else 2


def _local_outcomes(tasks: list[Task], bar: tqdm) -> Outcomes:
    for done, task in enumerate(tasks):
        count = f"{done + 1}/{len(tasks)} " if tasks[1:] else ""
        bar.set_description_str(f"{count}{task.source.name}")

        def report(fraction: float, done: int = done) -> None:
            bar.update(done + fraction - bar.n)

        yield task, functools.partial(task, report)


def _targets_in(folder: Path, sources: list[Path], job: Job, kind: str | None) -> dict[Path, Path]:
    if folder.is_file() or (not folder.is_dir() and suffix_of(folder) in (*FORMATS, ".dng")):
        raise ValueError(f"several inputs need a folder, not the file {folder}; see --format")
    targets = {}
    for source in sources:
        stem = source.name[: len(source.name) - len(suffix_of(source))]
        targets[source] = folder / (stem + (_as_suffix(kind) if kind else job.suffix_for(source)))
    # Results that an earlier run wrote beside their inputs are not inputs themselves.
    results = {
        os.path.abspath(target)
        for source, target in targets.items()
        if os.path.abspath(target) != os.path.abspath(source)
    }
    return {
        source: target
        for source, target in targets.items()
        if os.path.abspath(source) not in results or not _mentions(source, "job ")
    }


def _as_suffix(kind: str) -> str:
    return "." + kind.lower().lstrip(".")


def _option_files(options: Namespace) -> list[Path]:
    cfa, weights = vars(options).get("cfa"), vars(options).get("weights")
    return [Path(name) for name in (cfa and names_file(cfa) and cfa, weights) if name]


def _digest(path: Path) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _mentions(path: Path, job: str) -> bool:
    with gzip.open(path) if path.suffix.lower() == ".gz" else open(path, "rb") as file:
        ends = file.read(SEARCHED_BYTES)
        file.seek(max(0, file.seek(0, os.SEEK_END) - SEARCHED_BYTES))
        ends += file.read()
    return re.search(rb"lpdip \S+ " + job.encode(), ends) is not None
