"""The one atomic write, for images, weights, plots and compiled kernels."""

import contextlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A hidden name with the same ending, which becomes `path` only if the block finishes.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with writing(f"{folder}/a.txt") as draft:
    ...         _ = draft.write_text("whole")
    ...     os.listdir(folder)
    ['a.txt']
    """
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"the folder {path.parent} does not exist")
    # Only the ending: writers choose a format by it, and the whole name may be as long as allowed.
    draft = path.with_name(f".lpdip-{os.urandom(8).hex()}-{path.name[-16:]}")
    try:
        yield draft
        if not draft.is_dir():
            with open(draft, "r+b") as file:
                os.fsync(file.fileno())
        replace(draft, path)
    except BaseException as error:
        shutil.rmtree(draft, ignore_errors=True)
        with contextlib.suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def replace(draft: Path, path: Path) -> None:
    """`os.replace`, by which a folder can also take the place of another."""
    if not (draft.is_dir() and os.path.lexists(path)):
        return os.replace(draft, path)
    with tempfile.TemporaryDirectory(prefix=".lpdip-", dir=path.parent) as old:
        os.replace(path, Path(old, "old"))
        os.replace(draft, path)


@contextlib.contextmanager
def open_output(path: Path) -> Iterator[Any]:
    """A new binary file to give a library, on which every failed write raises.

    Given a name or a descriptor, NumPy and Pillow write in C, and do not notice if the disk fills
    during their last block. This file shows no descriptor, so they call its `write`.
    """
    with open(path, "wb") as file:
        output = _WithoutDescriptor(file)
        try:
            yield output
        finally:
            if output.failure:  # whatever the library made of it
                raise OSError(*output.failure)


class _WithoutDescriptor(io.BufferedIOBase):
    def __init__(self, file: io.BufferedWriter) -> None:
        self._file = file
        self.failure: tuple[Any, ...] = ()  # not the error, whose frames would hold the data

    def write(self, data: Any) -> int:
        try:
            return self._file.write(data)
        except OSError as error:
            self.failure = error.args
            raise

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def writable(self) -> bool:
        return True

    seekable = writable
