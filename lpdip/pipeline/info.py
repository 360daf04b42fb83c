"""What a job can tell about its result."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from lpdip.sensor import Noise
from lpdip_kernels import Array


@dataclass(eq=False)
class Info:
    """What `demosaic`, `denoise`, `restore` and `merge` return beside the image, on request.

    Attributes
    ----------
    noise : Noise
        The noise that was used, in the units of the readings.
    notes : list of str
        What was corrected, left out or in doubt, as sentences.
    frames : list
        From `merge`, a row for each frame.
    """

    noise: Noise
    notes: list[str]
    _measure_error: Callable[[], Array | None] = field(repr=False)
    frames: list[Any] = field(default_factory=list)

    @functools.cached_property
    def error(self) -> Array | None:
        """The standard error of each value, in the image's shape and units.

        It is computed on first use, in about five times the job's time, from the input as it then
        is. It is None for a method whose errors would mislead, and `notes` says why.
        """
        return self._measure_error()

    def mapped(self, change: Callable[[Array], Array]) -> "Info":
        """For an image that `change` has rearranged or scaled."""

        def error() -> Array | None:
            return None if self.error is None else change(self.error)

        return Info(self.noise, self.notes, error, self.frames)
