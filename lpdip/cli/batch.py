"""Running a job on one file or many, here or on a cluster.

Each result is written as a *draft* in a hidden folder, and is moved into place when it is whole.
"""

import contextlib
import functools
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
NEUTRAL_OPTIONS = ("inputs", "output", "format", "overwrite", "device", "scheduler")


def run(
    job: FileJob, options: Namespace, suffixes: Collection[str], otherwise: Collection[str] = ()
) -> int:
    """Run `job` on each input, and return the exit status.

    A folder's inputs are its files with `suffixes`, or if it has none, those with `otherwise`.
    """
    sources, several = paths.expand(options.inputs, suffixes, otherwise)
    output, extras = Path(options.output), _option_files(options)
    # A final slash asks for a folder, except after a store, to whose name shells add one.
    is_named = output.suffix and (options.output[-1] not in "/\\" or suffix_of(output) == ".zarr")
    in_folder = several or paths.is_folder(output) or not is_named
    if in_folder:
        targets = _targets_in(output, sources, job, options.format)
    elif options.format and not output.name.lower().endswith(_as_suffix(options.format)):
        raise ValueError(f"--format {options.format} disagrees with the name {output}")
    else:
        targets = {sources[0]: output}
        sources[0].stat()  # A missing input is reported before any fault of the output.
        paths.check_target(output, [*sources, *extras], options.overwrite)
    for target in targets.values():
        if suffix_of(target) != ".dng":
            format_to_write(target, DEPTHS[options.depth])
    if not options.scheduler:
        open_kernels(options.device)  # A missing device is reported once, and not for each file.

    settings = _settings(options) + b"".join(map(digest, extras))
    refused = paths.clashes(targets, [*(sources if options.overwrite else targets), *extras])
    folder = output if in_folder else output.parent
    folder.mkdir(parents=True, exist_ok=True)
    paths.check_folder(folder)
    with tempfile.TemporaryDirectory("", ".lpdip-", folder, ignore_cleanup_errors=True) as name:
        drafts = Path(name)
        with contextlib.suppress(OSError):  # Not every file system has modes.
            shutil.copymode(folder, drafts)  # A cluster's workers may run under another account.
        tasks = [
            FileTask(
                job, settings, source, target, drafts / target.name, options.overwrite, in_folder
            )
            for source, target in targets.items()
            if source not in refused
        ]
        tasks = [stores.blockwise(task, options.scheduler) for task in tasks]
        return _run_all(tasks, refused, options.scheduler, several)


def _run_all(
    tasks: list[FileTask], refused: dict[Path, str], scheduler: str | None, several: bool
) -> int:
    """Run the tasks under one bar. Among several files, a failure is reported and passed over."""
    for source, reason in refused.items():
        console.say(f"lpdip: error: {source}: {reason}")
    tally = Counter(failed=len(refused))
    with drawn_bar(total=len(tasks), leave=False, smoothing=0) as bar:
        for count, (task, outcome) in enumerate(_outcomes(tasks, scheduler, bar), 1):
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
                    bar.write(f"{task.target}  ({remark})" if remark else str(task.target))
            bar.update(count - bar.n)
    if several or tally["skipped"]:
        print("{written} written, {skipped} already done, {failed} failed".format_map(tally))
    if not tally["failed"]:
        return 0
    return 1 if tally["written"] or tally["skipped"] else 2


def _outcomes(tasks: list[FileTask], scheduler: str | None, bar: tqdm) -> Outcomes:
    """Those that run here, and then the cluster's. A store's task stays here, and sends blocks."""
    local, remote = list[FileTask](), list[FileTask]()
    for task in tasks:
        (remote if scheduler and not isinstance(task.job, stores.Blockwise) else local).append(task)

    def report(done: int, fraction: float) -> None:
        bar.update(done + fraction - bar.n)

    for done, task in enumerate(local):
        count = f"{done + 1}/{len(local)} " if len(local) > 1 else ""
        bar.set_description_str(f"{count}{task.source.name}")
        yield task, functools.partial(task, functools.partial(report, done))
    if scheduler and remote:
        yield from cluster.outcomes(remote, scheduler)


def _targets_in(
    folder: Path, sources: list[Path], job: FileJob, kind: str | None
) -> dict[Path, Path]:
    """The output of each source in `folder`. `kind` is the value of --format."""
    is_named_like_file = not folder.is_dir() and suffix_of(folder) in (*FORMATS, ".dng")
    if folder.is_file() or is_store(folder) or is_named_like_file:
        raise ValueError(f"several inputs need a folder, not the file {folder}; see --format")
    targets = {}
    for source in sources:
        stem = source.name[: len(source.name) - len(suffix_of(source))]
        suffix = _as_suffix(kind) if kind else job.suffix_for(source)
        stem = stem.removesuffix(".ome") if suffix.startswith(".ome.") else stem
        targets[source] = folder / (stem + suffix)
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
    """The options, for a job's digest. Defaults are left out, so a release with more agrees."""
    given = [
        (name, value)
        for name, value in sorted(vars(options).items())
        if name not in NEUTRAL_OPTIONS and value is not None and value is not False
        if (name, value) != ("strength", 1)
    ]
    return repr(given).encode()


def _option_files(options: Namespace) -> list[Path]:
    """The files that options name. Like the inputs, they affect a result and are never replaced."""
    cfa, blur = vars(options).get("cfa"), vars(options).get("blur")
    files = [Path(cfa)] if cfa and names_file(cfa) else []
    files += [options.weights] if options.weights else []
    return files + ([Path(blur)] if blur and os.path.isfile(blur) else [])
