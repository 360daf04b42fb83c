"""Compiled code on disk, by key. Whatever goes wrong with it only costs a compilation."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from lpdip_kernels.files import writing

CHECKSUM_BYTES = 32

# Each is told True when a kernel has to be compiled, and False when it has been.
watchers: list[Callable[[bool], object]] = []


def folder() -> Path:
    """It raises RuntimeError for a user with no home, as on some clusters."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(chosen, "lpdip")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lpdip")


def key_of(name: str, digest: str | None) -> str:
    """A key is a file's name, in which Windows forbids the brackets of "<lambda>"."""
    return f"{name.strip('<>')}-{digest}"


def load(key: str) -> bytes | None:
    """What was saved under `key`, unless it is absent or damaged."""
    with contextlib.suppress(OSError, RuntimeError):
        entry = (folder() / key).read_bytes()
        checksum, code = entry[:CHECKSUM_BYTES], entry[CHECKSUM_BYTES:]
        if checksum == _checksum(key, code):
            return code
    for watcher in watchers:
        watcher(True)
    return None


def save(key: str, code: bytes) -> None:
    """Keep `code`, if there is anywhere to keep it."""
    for watcher in watchers:
        watcher(False)
    with contextlib.suppress(OSError, RuntimeError):
        folder().mkdir(parents=True, exist_ok=True)
        with writing(folder() / key) as draft:
            draft.write_bytes(_checksum(key, code) + code)


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
