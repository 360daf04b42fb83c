"""Several iterations in one pass over memory.

They follow one another down the image, a chunk apart and in place, while their data are in the
cache. Threads take a *band* of chunks each, and give up one chunk an iteration at each seam. A
second launch fills in those triangles. No work is repeated, and the result is that of one thread.

ū is needed only near the moving front and at the seams, so each band keeps it in a short buffer.
"""

from typing import Any, NamedTuple

from numpy import float32

from lpdip_kernels.cpu.runtime.compiler import native
from lpdip_kernels.cpu.tv.chunks import Batch, Mesh, dual_chunk, primal_chunk, problem_of
from lpdip_kernels.jit import formula
from lpdip_kernels.tv.formulas import is_running, step_sizes


class Sweep(NamedTuple):
    banded: bool  # threads share each image, rather than take whole ones
    seams: bool  # this is the second launch
    done: int  # iterations before this pass
    left: int  # and from it on
    depth: int  # and in it
    buffer: int  # chunks of ū that a band keeps


class Band(NamedTuple):
    """Iteration t's primal step is on chunks `top + t top_slope` to `bottom + t bottom_slope`."""

    top: int
    bottom: int
    top_slope: int
    bottom_slope: int


@formula
def _band(part: int, parts: int, this: Sweep, chunks: int) -> Band:
    if this.seams:  # a triangle that opens both ways
        seam = chunks * (part + 1) // (parts + 1)
        return Band(seam, seam, -1, 1)
    if this.banded:  # a trapezium that narrows, except at the image's own ends
        top, bottom = chunks * part // parts, chunks * (part + 1) // parts
        return Band(top, bottom, min(part, 1), -min(parts - 1 - part, 1))
    return Band(0, chunks, 0, 0)


@native
def sweep(part: int, parts: int, this: Sweep, buffers: Any, batch: Batch, mesh: Mesh) -> None:
    """Advance each running problem by `this.depth` iterations, in one band or at one seam."""
    band, depth, chunk = _band(part, parts, this, mesh.chunks), this.depth, mesh.chunk
    bands = parts + this.seams if this.banded else 0
    running = -1
    for b in range(batch.problems):
        if not is_running(batch.schedules, b):
            continue
        running += 1
        if not this.banded and running % parts != part:
            continue
        problem = problem_of(batch, b, mesh)

        # The ū of chunk `base` lies at chunk `place` of the buffers. A band's buffer holds its
        # first chunks and, in the end, its last, so neighbouring buffers adjoin at the seam.
        # `to_slide` counts the chunks between, for which it has no space.
        place, base, to_slide = (b * bands + part + this.seams) * this.buffer, band.top, 0
        if this.banded and this.buffer * bands >= mesh.chunks:  # the whole image fits
            place, base = b * mesh.chunks, 0
        else:
            to_slide = max(band.bottom - band.top - this.buffer, 0)

        for front in range(band.top, band.bottom + 2 * depth):
            if to_slide and front - base == this.buffer:
                # The buffer is full. Move the chunks still in use back, sparing the first ones.
                shift = min(to_slide, this.buffer - 2 * (depth + 1))
                live = buffers + (place + this.buffer - depth - 1) * chunk
                for i in range((depth + 1) * chunk):
                    live[i - shift * chunk] = live[i]
                base, to_slide = base + shift, to_slide - shift
            u_bar = buffers + (place - base) * chunk
            for t in range(depth):
                row = front - t
                first, end = band.top + t * band.top_slope, band.bottom + t * band.bottom_slope
                steps = step_sizes(batch.schedules, b, float32(this.done + t), t == this.left - 1)
                if first <= row < end:
                    primal_chunk(row, problem, u_bar, steps, mesh)
                # The dual step lags a chunk, as it needs the ū below. So a band leaves its last
                # one to the seam, which starts one earlier.
                if first + min(band.top_slope, 0) <= row - 1 < end + min(band.bottom_slope, 0):
                    dual_chunk(row - 1, problem, u_bar, steps, mesh)
