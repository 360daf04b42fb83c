"""Weight files: NumPy archives of named arrays and a JSON description, which need no pickle."""

import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from lpdip_kernels.files import writing

FORMAT = 1  # The version of this file format.
DESCRIPTION = "description"  # The archive's member that holds the JSON.
MAX_BYTES = 2**30  # A file that would unpack to more is refused.

Arrays = Mapping[str, np.ndarray]


def save_weights(path: str | os.PathLike[str], arrays: Arrays, description: dict[str, Any]) -> None:
    """Write `arrays` and their `description`. An earlier file stays until this one is whole.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_weights(f"{folder}/mine.npz", {"gain": np.ones(2)}, {"steps": 5})
    ...     load_weights(f"{folder}/mine.npz")
    ({'gain': array([1., 1.])}, {'steps': 5})
    """
    text = np.array(json.dumps({"format": FORMAT, **description}))
    members: dict[str, Any] = {DESCRIPTION: text, **arrays}
    with writing(path) as draft, draft.open("wb") as file:
        np.savez(file, **members)


def load_weights(path: str | os.PathLike[str]) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays and the description that `save_weights` wrote."""
    name = repr(os.fspath(path))
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip is not None
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_BYTES:
                raise ValueError("too large")
            arrays = {key: np.asarray(archive[key]) for key in archive.files}
        description = json.loads(str(arrays.pop(DESCRIPTION)))
        version = int(description.pop("format"))
    except OSError as error:
        raise ValueError(f"weights {name} cannot be read: {error.strerror}") from error
    except (ValueError, TypeError, LookupError, AttributeError, zipfile.error, zlib.error) as error:
        raise ValueError(f"weights {name} is damaged, or is not an lpdip weights file") from error
    if version > FORMAT:
        raise ValueError(f"weights {name} has format {version}, which needs a newer lpdip")
    for key, values in arrays.items():
        if values.dtype.kind != "f" or not np.isfinite(values).all():
            raise ValueError(f"weights {name} is damaged: {key!r} is not all finite numbers")
    return arrays, description
