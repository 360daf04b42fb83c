"""Turning a method's reports into the caller's callback and a progress bar."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from lpdip.methods.protocol import Report
from lpdip_kernels import Array, cache

BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left{postfix}"


@dataclass(frozen=True, eq=False)
class Step:
    """What `demosaic`, `denoise`, `restore` and `merge` pass to their `callback`.

    Attributes
    ----------
    step, total : int
        The steps done, and all of them, in this fit or tile.
    fraction : float
        The share of the whole job that is done. It never falls, and ends at 1.
    region : tuple of slice
        The rows and columns being worked on, after a volume's slices.
    """

    step: int
    total: int
    fraction: float
    region: tuple[slice, ...]
    _image: Callable[[], Array | None] = field(repr=False)

    def image(self) -> Array | None:
        """The current estimate of `region` in the input's units, if the method has one yet.

        It is computed on request, so call this during the callback and only when you need it.
        """
        return self._image()


class Tracker:
    """Follows a block through its stages: the preparation, and then each tile.

    `span` is the share of the whole job that is done before the block, and after it. `block` is
    where in its frame it lies.
    """

    def __init__(
        self,
        span: tuple[float, float],
        listeners: list[Callable[[Step], object]],
        block: tuple[slice, ...],
    ) -> None:
        self.span, self.listeners, self.block = span, listeners, block
        self.started = self.fraction = 0.0

    def start(self, work: float, deliver: Callable[[Array], Array]) -> None:
        """`work` is that of all the stages, and `deliver` takes an image to the caller's units."""
        self.work, self.deliver = work, deliver

    def stage(self, work: float, part: tuple[slice, ...]) -> Report:
        """The report for the next stage."""
        before = self.started
        region = tuple(
            slice(outer.start + inner.start, outer.start + inner.stop)
            for outer, inner in zip(self.block, part, strict=True)
        )
        self.started += work

        def report(step: int, total: int, image: Callable[[], Array] | None = None) -> None:
            # A fit that recovers from divergence goes back some steps.
            done = before + work * min(step / total if total else 1, 1)
            share, (first, last) = done / self.work, self.span
            self.fraction = max(self.fraction, (1 - share) * first + share * last)
            event = Step(step, total, self.fraction, region, lambda: estimate(image))
            for listener in self.listeners:
                listener(event)

        def estimate(image: Callable[[], Array] | None) -> Array | None:
            return None if image is None else self.deliver(image())

        return report


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[Step], object]]:
    """A listener that draws a bar."""
    with drawn_bar(total=1.0, desc=label, smoothing=0.1) as bar:
        yield lambda step: bar.update(min(step.fraction, 1 - 1e-9) - bar.n)


@contextlib.contextmanager
def drawn_bar(**options: Any) -> Iterator[Any]:
    """A bar of tqdm's on stderr, if that is a terminal. It also counts the kernels that compile."""
    from tqdm import tqdm

    numbers = itertools.count(1)

    def show(is_compiling: bool) -> None:
        bar.set_postfix_str(f"compiling kernel {next(numbers)}" if is_compiling else "")

    with tqdm(bar_format=BAR, disable=None, miniters=0, **options) as bar:
        cache.watchers.append(show)
        try:
            yield bar
        finally:
            cache.watchers.remove(show)
