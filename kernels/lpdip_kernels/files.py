"""The one atomic write, for images, weights, plots and compiled kernels."""

import contextlib
import io
import os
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
        with open(draft, "r+b") as file:
            os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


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
