"""Running a job on one file or many, here or on a cluster."""

import contextlib
import functools
import itertools
import os
import shutil
import tempfile
from argparse import Namespace
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from tqdm import tqdm

from lpdip.cli import cluster, console, paths, stores
from lpdip.cli.options import DEPTHS, names_file
from lpdip.cli.task import FileJob, FileTask, Outcomes, digest, mentions
from lpdip.io.files import is_store, suffix_of
from lpdip.io.formats import FORMATS, format_to_write
from lpdip.pipeline.progress import drawn_bar
from lpdip_kernels import open_kernels

# Options that leave a result as it is.
INCIDENTAL = ("inputs", "output", "format", "overwrite", "device", "scheduler")


def run(
    job: FileJob, options: Namespace, suffixes: Collection[str], otherwise: Collection[str] = ()
) -> int:
    sources, several = paths.expand(options.inputs, suffixes, otherwise)
    output, extras = Path(options.output), _option_files(options)
    is_named = output.suffix and (options.output[-1] not in "/\\" or suffix_of(output) == ".zarr")
    in_folder = several or paths.is_folder(output) or not is_named
    if in_folder:
        targets = _targets_in(output, sources, job, options.format)
    elif options.format and not output.name.lower().endswith(_as_suffix(options.format)):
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

    settings = _settings(options) + b"".join(map(digest, extras))
    refused = paths.clashes(targets, [*(sources if options.overwrite else targets), *extras])
    folder = output if in_folder else output.parent
    folder.mkdir(parents=True, exist_ok=True)
    paths.check_folder(folder)
    with tempfile.TemporaryDirectory("", ".lpdip-", folder, ignore_cleanup_errors=True) as name:
        drafts = Path(name)
        with contextlib.suppress(OSError):  # not every file system has modes
            shutil.copymode(folder, drafts)  # a cluster's workers may run under another account
        tasks = [
            FileTask(
                job, settings, source, target, drafts / target.name, options.overwrite, in_folder
            )
            for source, target in targets.items()
            if source not in refused
        ]
        tasks = [stores.piecewise(task, options) for task in tasks]
        return _finish(tasks, refused, options, several)


def _finish(
    tasks: list[FileTask], refused: dict[Path, str], options: Namespace, several: bool
) -> int:
    """Run the tasks under one bar. Among several files, a failure is reported and passed over."""
    for source, reason in refused.items():
        console.say(f"lpdip: error: {source}: {reason}")
    tally = Counter(failed=len(refused))
    with drawn_bar(total=len(tasks), leave=False, smoothing=0) as bar:
        # A store's task stays here, and spreads its own blocks.
        is_far = [options.scheduler and not isinstance(x.job, stores.Piecewise) for x in tasks]
        outcomes = _local_outcomes(
            [x for x, far in zip(tasks, is_far, strict=True) if not far], bar
        )
        if far := list(itertools.compress(tasks, is_far)):
            outcomes = itertools.chain(outcomes, cluster.outcomes(far, options.scheduler))
        for count, (task, outcome) in enumerate(outcomes, 1):
            try:
                remark = outcome()
                if remark is not None:
                    task.publish()
            except Exception as error:
                if not several:
                    raise
                cause = console.describe(error)
                named = cause if task.source.name in cause else f"{task.source}: {cause}"
                console.say(f"lpdip: error: {named}")
                tally["failed"] += 1
            else:
                tally["skipped" if remark is None else "written"] += 1
                if remark is not None:
                    bar.write(f"{task.target}{remark and f'  ({remark})'}")
            bar.update(count - bar.n)
    if several or tally["skipped"]:
        print("{written} written, {skipped} already done, {failed} failed".format_map(tally))
    return 0 if not tally["failed"] else 1 if tally["written"] + tally["skipped"] else 2


def _local_outcomes(tasks: list[FileTask], bar: tqdm) -> Outcomes:
    for done, task in enumerate(tasks):
        count = f"{done + 1}/{len(tasks)} " if tasks[1:] else ""
        bar.set_description_str(f"{count}{task.source.name}")

        def report(fraction: float, done: int = done) -> None:
            bar.update(done + fraction - bar.n)

        yield task, functools.partial(task, report)


def _targets_in(
    folder: Path, sources: list[Path], job: FileJob, kind: str | None
) -> dict[Path, Path]:
    if (
        folder.is_file()
        or is_store(folder)
        or (not folder.is_dir() and suffix_of(folder) in (*FORMATS, ".dng"))
    ):
        raise ValueError(f"several inputs need a folder, not the file {folder}; see --format")
    targets = {}
    for source in sources:
        stem = source.name[: len(source.name) - len(suffix_of(source))]
        suffix = _as_suffix(kind) if kind else job.suffix_for(source)
        targets[source] = folder / (stem.removesuffix(".ome" * suffix.startswith(".ome.")) + suffix)
    # Results that an earlier run wrote beside their inputs are not inputs themselves.
    results = {
        os.path.abspath(target)
        for source, target in targets.items()
        if os.path.abspath(target) != os.path.abspath(source)
    }
    return {
        source: target
        for source, target in targets.items()
        if os.path.abspath(source) not in results or not mentions(source, "job ")
    }


def _as_suffix(kind: str) -> str:
    return "." + kind.lower().lstrip(".")


def _settings(options: Namespace) -> bytes:
    """Only those given, so that a release with more options agrees."""
    given = [
        (name, value)
        for name, value in sorted(vars(options).items())
        if name not in INCIDENTAL and value is not None and value is not False
        if (name, value) != ("strength", 1)
    ]
    return repr(given).encode()


def _option_files(options: Namespace) -> list[Path]:
    cfa, weights, blur = map(vars(options).get, ("cfa", "weights", "blur"))
    names = cfa and names_file(cfa) and cfa, weights, blur and os.path.isfile(blur) and blur
    return [Path(name) for name in names if name]
