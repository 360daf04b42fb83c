"""What the four jobs share: their options, and what is measured once for all their frames."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lpdip import checks, executors
from lpdip.methods import as_method
from lpdip.methods.protocol import Method
from lpdip.operators import Operator
from lpdip.operators.adapters import Slicewise
from lpdip.pipeline import sampling
from lpdip.pipeline.blocks import fill_blocks
from lpdip.pipeline.errors import why_no_error
from lpdip.pipeline.finish import Strength
from lpdip.pipeline.frames import Frames, empty_result
from lpdip.pipeline.info import Info
from lpdip.pipeline.prepare import measured_noise
from lpdip.pipeline.progress import Step, progress_bar
from lpdip.pipeline.slices import EACH_APART, differ_in_noise
from lpdip_kernels import Array

Listener = Callable[[Step], object]


@dataclass(frozen=True)
class Job:
    """The options that `demosaic`, `denoise`, `restore` and `merge` share, checked at once."""

    method: Method
    rng: np.random.Generator
    device: str
    tile: int | None
    callback: Listener | None
    progress: bool
    executor: Any
    strength: Strength
    keep_defects: bool
    correct: bool = True  # Whether to mend the sensor's faults, and repair the method's result.
    gains: np.ndarray | None = None  # What a neutral colour reads in each band, if known.
    spacing: tuple[float, ...] | None = None
    computes_errors: bool = False  # Whether it gives standard errors, and not the image.
    measures_each: bool = False  # Whether each frame of a stack gets its own noise estimate.

    @classmethod
    def checked(
        cls, *, method: Method | str, rng: Any, tile: int | None, strength: Any, **others: Any
    ) -> Job:
        tile = None if tile is None else checks.whole_number(tile, "tile", least=8)
        method, rng, strength = as_method(method), checks.generator(rng), Strength.of(strength)
        job = cls(method, rng, tile=tile, strength=strength, **others)
        if job.callback is not None and not callable(job.callback):
            raise TypeError(f"callback must be a function of one argument, not {job.callback!r}")
        executors.start(job.executor)
        return job

    def restored(self, readings: Array, operator: Operator, sigma: Any) -> tuple[Array, Info]:
        """The image of one frame, with its channels last, from readings as `operator` has them."""
        shape = operator.image_shape(readings.shape)
        checks.require_pixel_limit(shape, "the result")
        target = Frames(empty_result(shape, readings), len(shape) - 1)
        source = Frames(readings, None if operator.colour_axis is None else readings.ndim - 1)
        return target.array, self.fill(target, source, operator, sigma)

    def fill(self, target: Frames, source: Frames, operator: Operator, sigma: Any) -> Info:
        """Restore frames of readings that share their operator, into `target`."""
        operator.require_usable()
        joint_operator = self._with_depth(operator, source.shape)
        # Only a local operator's readings lie on a grid of pixels, from which parts can be cut.
        is_local = operator.reach is not None
        sample = sampling.planes_of(source) if is_local else source.read()[None]
        is_image = is_local and operator.cfa is None
        if is_image and (no_data := sampling.fill_of(source.array, sample)) is not None:
            source = dataclasses.replace(source, fill=no_data)
            sample = sampling.planes_of(source)
        sample = sample[..., 0] if operator.colour_axis is None else sample
        noise = measured_noise(sample, operator, sigma)
        is_stack = sigma is None and is_image and operator.axes == 2
        job = dataclasses.replace(self, measures_each=is_stack and differ_in_noise(sample, noise))
        # The errors are of this very result, so their run replays its random draws.
        error_job = dataclasses.replace(
            job, rng=copy.deepcopy(self.rng), callback=None, executor=None, computes_errors=True
        )
        del sample
        operator = operator if job.measures_each else joint_operator
        notes = [EACH_APART] if job.measures_each else []
        notes += fill_blocks(target, source, operator, noise, job)
        if reason := why_no_error(self.method):
            return Info(self.strength.applied_to(noise), [*notes, reason], lambda: None)

        def measure_errors() -> Array:
            errors = empty_result(target.array.shape, source.array)
            with checks.array_module(errors):
                errors[...] = 0  # Opacity, which is carried over, has no error.
            fill_blocks(
                dataclasses.replace(target, array=errors), source, operator, noise, error_job
            )
            return errors

        return Info(self.strength.applied_to(noise), notes, measure_errors)

    @contextlib.contextmanager
    def listeners(self) -> Iterator[list[Listener]]:
        with contextlib.ExitStack() as stack:
            listeners = [] if self.callback is None else [self.callback]
            if self.progress:
                listeners.append(stack.enter_context(progress_bar(type(self.method).__name__)))
            yield listeners

    def _with_depth(self, operator: Operator, shape: tuple[int, ...]) -> Operator:
        """The operator of a volume, if the last axis of a stack of this shape is one's depth.

        Without `spacing`, a grey stack is taken for a volume, as a microscope's is.
        """
        method, stack, channels = self.method, shape[:-3], shape[-1]
        if getattr(method, "axes", 2) < operator.axes:
            raise ValueError(f"{type(method).__name__} cannot restore through a 3-D operator")
        is_volume = channels == 1 if self.spacing is None else len(self.spacing) == 3
        is_stack = operator.axes == 2 and operator.pointwise and stack and stack[-1] > 1
        if is_volume and is_stack and getattr(method, "axes", 2) == 3:
            return Slicewise(operator)
        return operator
