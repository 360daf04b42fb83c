"""Which files a command reads, and where each result may go."""

import glob
import os
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from lpdip.io.files import is_store, reading, suffix_of

# Notes and sidecars, which nobody expects to be processed.
NOT_IMAGES = {
    *(".txt", ".md", ".csv", ".json", ".xml", ".yaml", ".log", ".ini", ".db", ".py", ".sh"),
    *(".xmp", ".pp3", ".dop", ".aae", ".thm", ".msk", ".ovr", ".tfw"),
}


def is_folder(path: Path) -> bool:
    """Whether it is a folder of files, and not itself one image."""
    return path.is_dir() and not is_store(path)


def is_twin_jpeg(path: Path, stems: Collection[Path]) -> bool:
    """Whether it is the JPEG that a camera saves beside a raw file, whose stem is among `stems`."""
    return suffix_of(path) in (".jpg", ".jpeg") and path.with_suffix("") in stems


def in_folder(folder: Path, suffixes: Collection[str], deep: bool = False) -> list[Path]:
    """The files with these suffixes, in order, without the hidden ones. It warns of the rest."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder")
    files = [
        path
        for path in sorted(folder.rglob("*") if deep else folder.iterdir())
        if not is_folder(path)
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    found = [path for path in files if suffix_of(path) in suffixes]
    stems = {path.with_suffix("") for path in found}
    others = defaultdict(list)  # The names of the files that are passed over, by suffix.
    for path in files:
        suffix = suffix_of(path)
        if suffix not in suffixes and suffix not in NOT_IMAGES and not is_twin_jpeg(path, stems):
            others[suffix].append(path.name)
    named = ", ".join(
        f"{first} and {len(more)} more like it" if more else first
        for first, *more in others.values()
    )
    if not found:
        only = f", only {named}" if named else ""
        raise ValueError(f"{folder} holds no file that this command reads{only}")
    if others:
        warnings.warn(f"passed over in {folder}, as not for this command: {named}", stacklevel=2)
    return found


def expand(
    words: Iterable[str], suffixes: Collection[str], otherwise: Collection[str] = ()
) -> tuple[list[Path], bool]:
    """The files that the `words` name, each once; and whether they could have named several.

    In a folder with none of `suffixes`, those of `otherwise` count.
    """
    found: list[Path] = []
    several = False
    for count, word in enumerate(words):
        names = [word] if os.path.lexists(word) else _names(word)
        several |= count > 0 or names != [word] or is_folder(Path(word))
        for path in map(Path, names):
            if not is_folder(path):
                found.append(path)
            elif otherwise and not any(suffix_of(each) in suffixes for each in path.iterdir()):
                found += in_folder(path, otherwise)
            else:
                found += in_folder(path, suffixes)
    return list({os.path.abspath(path): path for path in found}.values()), several


def _names(word: str) -> list[str]:
    """The lines of @LIST, or the matches of a pattern that the shell left alone."""
    if not word.startswith("@"):
        return sorted(glob.glob(word)) or [word]
    path = Path(word[1:])
    with reading(path, "UTF-8 text"):
        lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
    names = [name for line in lines if not line.startswith("#") and (name := line.strip('"'))]
    if not names:
        raise ValueError(f"{path} lists no files")
    return [os.path.expanduser(name) for name in names]


def identities(paths: Iterable[Path]) -> set[tuple[int, int]]:
    """The device and inode of each file that exists, which no name or link changes."""
    return {(status.st_dev, status.st_ino) for status in (p.stat() for p in paths if p.exists())}


def check_target(target: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    """Refuse an output that would replace an input or, unless allowed, anything else."""
    if is_store(target):  # It may hold an input, as a plate holds its wells.
        inputs = [each for path in inputs for each in (path, *path.resolve().parents)]
    if identities([target]) & identities(inputs):
        raise ValueError(f"{target} is an input, and is never replaced: choose another output")
    if is_folder(target):
        raise ValueError(f"{target} is a folder: name a file")
    if os.path.lexists(target) and not overwrite:
        raise ValueError(f"{target} exists: give --overwrite to replace it")
    check_folder(target.parent)


def check_folder(folder: Path) -> None:
    if not folder.is_dir():
        raise ValueError(f"the folder {folder} does not exist")
    if not os.access(folder, os.W_OK):
        raise ValueError(f"the folder {folder} is not writable")


def clashes(targets: dict[Path, Path], inputs: Iterable[Path]) -> dict[Path, str]:
    """The inputs whose output would replace an input or another's output, with the reason."""
    protected = identities(inputs)
    sharing = defaultdict(list)
    for source, target in targets.items():
        sharing[target.name.casefold()].append(source)  # macOS and Windows ignore case.
    found = {}
    for source, target in targets.items():
        if identities([target]) & protected:
            found[source] = f"its output {target} is an input: choose another folder or --format"
        elif other := next((s for s in sharing[target.name.casefold()] if s != source), None):
            found[source] = f"{other} would be written to {target} too: process them separately"
    return found
