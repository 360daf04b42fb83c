"""What a timed case is, and the inputs and yardsticks that cases share."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

# Takes the inputs, does any set-up and imports, and returns the call to time.
Contender = Callable[..., Callable[[], Any]]

# A small image, and two large ones with ten times the pixels between them.
SHAPES = ((93, 131), (617, 811), (1951, 2565))


@dataclass(frozen=True)
class Case:
    """One job at three sizes, of which the last has ten times the input of the second.

    `inputs(size)` gives the contenders' arguments, and may write files in the current folder. It
    runs in another process, so that it warms nothing up. `peers` are the other ways to do the
    job, by name; the fastest at each size counts. Where there is none, `limit` names and times
    the least that the machine must do. `threaded` is False for a job with one thread by nature.
    """

    name: str
    inputs: Callable[[Any], tuple]
    ours: Contender
    peers: dict[str, Contender] | None = None
    limit: tuple[str, Contender] | None = None
    sizes: tuple = SHAPES
    threaded: bool = True


def photograph(shape, dtype=np.float32):
    """An RGB photograph mirrored out to any shape: in [0, 1], or in an integer type's range."""
    import skimage.data

    rgb = skimage.data.stereo_motorcycle()[0][100:, 200:] / 255
    missing = [(0, max(want - have, 0)) for want, have in zip(shape, rgb.shape, strict=False)]
    rgb = np.pad(rgb, [*missing, (0, 0)], mode="symmetric")[: shape[0], : shape[1]]
    if np.issubdtype(dtype, np.integer):
        rgb = (rgb * np.iinfo(dtype).max).round()
    return np.ascontiguousarray(rgb, dtype)


def noisy(image, sigma=0.05):
    noise = np.random.default_rng(0).standard_normal(image.shape)
    return (image + sigma * noise).astype(image.dtype)


def copying(array, *_):
    """The limit of a job that must read its first input and write as much."""
    return array.copy


class Python:
    """A call that runs Python in a new process, as in `Python("-m", "lpdip", "info")`."""

    def __init__(self, *arguments):
        self.line = [sys.executable, *map(str, arguments)]

    def __call__(self):
        subprocess.run(self.line, check=True, capture_output=True)
