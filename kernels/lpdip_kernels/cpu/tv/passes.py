"""The TV_p kernels that make one pass. Each thread takes a band of every image's chunks."""

from typing import Any

from lpdip_kernels.cpu.runtime.compiler import native
from lpdip_kernels.cpu.tv.chunks import (
    Batch,
    Mesh,
    bounds,
    divergence_at,
    divergence_chunk,
    dual_at,
    dual_chunk,
    problem_of,
    slopes_at,
)
from lpdip_kernels.cpu.tv.lanes import inside, load, total, width
from lpdip_kernels.formulas import ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import put
from lpdip_kernels.tv.contract import GAP_TERMS, GapTerms
from lpdip_kernels.tv.formulas import add_gap_terms, is_running, step_sizes
from lpdip_kernels.tv.lines import Lines, solve_segment


@formula
def _band(part: int, parts: int, mesh: Mesh) -> Any:
    return mesh.chunks * part // parts, mesh.chunks * (part + 1) // parts


@native
def dual_step(part: int, parts: int, out: Any, relax: bool, batch: Batch, mesh: Mesh) -> None:
    """All of `TVKernels.dual_step` but the divergence of each band's first chunk."""
    top, bottom = _band(part, parts, mesh)
    for b in range(batch.problems):
        problem, steps = problem_of(batch, b, mesh), step_sizes(batch.schedules, b, ZERO, not relax)
        for row in range(top, bottom):
            dual_chunk(row, problem, problem.u, steps, mesh)
            if row > top:
                divergence_chunk(row, problem, out + b * mesh.n, mesh)


@native
def first_divergences(part: int, parts: int, out: Any, batch: Batch, mesh: Mesh) -> None:
    """Those chunks need the band above to have ended its dual step."""
    top, _ = _band(part, parts, mesh)
    for b in range(batch.problems):
        divergence_chunk(top, problem_of(batch, b, mesh), out + b * mesh.n, mesh)


@native
def measure(part: int, parts: int, out: Any, batch: Batch, mesh: Mesh) -> None:
    """The `GapTerms` of each chunk, so that their sum does not depend on the threads."""
    top, bottom = _band(part, parts, mesh)
    for b in range(batch.problems):
        if not is_running(batch.schedules, b):
            continue
        problem = problem_of(batch, b, mesh)
        target, u, dual, c, ball = problem
        for row in range(top, bottom):
            (start, stop), zero = bounds(row, mesh), load(u, 0, 0)
            sums = GapTerms(zero, zero, zero, zero)
            for i in range(start, stop, width(u)):
                if start and i + width(u) <= min(stop, mesh.n - mesh.strides[0]):
                    here, vector = load(u, i, None), dual_at(dual, i, mesh, None)
                    v = load(target, i, None) + divergence_at(problem, i, mesh, None)
                    slopes = slopes_at(u, c, start, i, mesh, None)
                else:  # lanes past the chunk's end must add nothing
                    here, vector = load(u, i, stop), dual_at(dual, i, mesh, stop)
                    v = load(target, i, stop) + divergence_at(problem, i, mesh, stop)
                    v, slopes = inside(v, i, stop), slopes_at(u, c, start, i, mesh, mesh.n)
                    for k in range(len(c)):
                        slopes = put(slopes, k, inside(slopes[k], i, stop))
                sums = add_gap_terms(sums, here, v, slopes, vector, ball)
            for term in range(GAP_TERMS):
                out[b, term, row] = total(sums[term])


@native
def solve_segments(part: int, parts: int, count: int, lines: Lines) -> None:
    for index in range(part, count, parts):
        solve_segment(index, part, lines)
