"""Fingerprints of source files, so that no cache of compiled code outlives what it came from."""

import functools
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path

PACKAGE = Path(__file__).parent
IMPORT = re.compile(r"^from lpdip_kernels([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def has_file(function: Callable[..., object]) -> bool:
    """False at a prompt or in a notebook, where nothing tells one definition from the next."""
    return os.path.isfile(function.__code__.co_filename)


@functools.cache
def fingerprint(file: str) -> str:
    """A digest of a Python file and of all that it imports from this package, however deep."""
    seen: dict[Path, str] = {}
    waiting = [Path(file)]
    while waiting:
        path = waiting.pop()
        if path in seen or not path.is_file():
            continue
        seen[path] = path.read_text(encoding="utf-8")
        for module, names in IMPORT.findall(seen[path]):
            base = PACKAGE.joinpath(*module.split("."))
            waiting.append(base.with_suffix(".py"))
            waiting += [base / f"{name}.py" for name in re.findall(r"\w+", names)]
    return hashlib.sha256("".join(seen.values()).encode()).hexdigest()[:12]
