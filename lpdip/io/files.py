"""What every format shares: clear errors and optional packages."""

import contextlib
import importlib
import os
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FilePath = str | os.PathLike[str]

# The extra of lpdip that installs each optional package.
EXTRAS = {
    "bm3d": "bm3d",
    "rawpy": "raw",
    "astropy": "fits",
    "matplotlib": "plot",
    "distributed": "cluster",
    "pylibCZIrw": "czi",
    "nd2": "nd2",
    "liffile": "lif",
    "pillow_heif": "heic",
    "zarr": "zarr",
}


class Refused(ValueError):
    """An undamaged file that lpdip cannot use. `reading` puts the file's name before the text."""


def require(module: str, purpose: str) -> Any:
    """Import an optional package, or say how to install it."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ImportError as error:
        message = f"{purpose} needs {package}: {install_command(package)}"
        raise ModuleNotFoundError(message, name=package) from error


def install_command(package: str) -> str:
    extra = EXTRAS.get(package)
    return f'pip install "lpdip[{extra}]"' if extra else f"pip install {package}"


def suffix_of(path: Path) -> str:
    """The suffix in lower case. For a compressed file it has two parts, as in ".fits.gz"."""
    count = 2 if path.suffix.lower() in (".gz", ".fz") else 1
    return "".join(path.suffixes[-count:]).lower()


def is_store(path: Path) -> bool:
    """Whether `path` is a Zarr folder, which counts as one file."""
    return any(os.path.isfile(path / name) for name in ("zarr.json", ".zgroup", ".zarray"))


@contextlib.contextmanager
def reading(path: Path, kind: str, advice: str = "") -> Iterator[None]:
    """Turn whatever a codec raises on a bad file into one line that names the file."""
    if not is_store(path):
        with open(path, "rb") as file:  # A missing or forbidden file keeps its usual OSError.
            if not file.read(1):
                raise ValueError(f"{path} is empty")
    try:
        yield
    except Refused as error:
        raise ValueError(f"{path} {error}") from None
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        cause = error.args[0] if len(error.args) == 1 else error
        text = cause.decode(errors="replace") if isinstance(cause, bytes) else str(cause)
        detail = textwrap.shorten(text, 90, placeholder="...")
        message = f"{path} is truncated, corrupt or not a {kind} file ({detail}){advice}"
        raise ValueError(message) from error
