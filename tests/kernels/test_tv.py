"""The TV_p kernels of both back ends, against the reference and their defining properties."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lpdip.tv.planes import pixel_of
from lpdip_kernels import open_kernels
from lpdip_kernels.cpu.runtime import threads
from lpdip_kernels.formulas import exp2, log2
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import by_precision, put, smaller
from lpdip_kernels.tv.balls import magnitudes, peak_first, project
from lpdip_kernels.tv.contract import TVBatch, describe_balls
from lpdip_kernels.tv.formulas import ball_of
from tests.reference import tv as reference

ORDERS = [1, 1.02, 1.5, 2, 3, 40, math.inf]
# Each pair of a dimension and a type costs a compilation, so all the tests keep to these.
LAYOUTS = [((19, 37), np.float32), ((10, 3, 11), np.float64)]
EVERY_LAYOUT = pytest.mark.parametrize(("shape", "dtype"), LAYOUTS)


def without_far_edges(fields):
    fields = fields.copy()
    for axis in range(fields.shape[1]):
        np.moveaxis(fields[:, axis], axis + 1, 0)[-1] = 0
    return fields


def random_batch(kernels, shape, dtype, orders=ORDERS, dual=None):
    rng, count, ndim = np.random.default_rng(0), len(orders), len(shape)
    weights = rng.uniform(0.05, 0.2, (count, ndim))
    schedules = [[1 + i, 0.3, 1 / (4 * w @ w), 1.9] for i, w in enumerate(weights)]
    if dual is None:
        dual = without_far_edges(rng.uniform(-1, 1, (count, ndim, *shape)) / ndim)
    return TVBatch(
        targets=kernels.asarray(rng.random((2, *shape)), dtype),
        source=kernels.asarray(np.arange(count) % 2, np.int64),
        p=np.array(orders, float),
        weights=kernels.asarray(weights, dtype),
        schedules=kernels.asarray(schedules, dtype),
        u=kernels.asarray(rng.random((count, *shape)), dtype),
        dual=kernels.asarray(np.array(dual), dtype),
    )


def problems_of(kernels, batch):
    """(target, u, dual, weights, p, schedules) for each, on the host."""
    arrays = batch.targets[batch.source], batch.u, batch.dual, batch.weights, batch.schedules
    *first, schedules = (kernels.to_host(array).astype(float) for array in arrays)
    return list(zip(*first, batch.p, schedules, strict=True))


rounding = by_precision(4 * 2.0**-23, 4 * 2.0**-52)


@formula
def project_exactly(i, fields, balls, n, *axes):
    """The iteration's projection, with Newton's method run to the limit of the type."""
    ball, first = ball_of(balls, i // n), i // n * len(axes) * n + i % n
    y = pixel_of(fields, first, n, axes)
    peak = peak_first(magnitudes(y), y)[0][0]
    if ball.p == ball.q:  # The round ball's formula needs finite squares.
        for k in range(len(y)):
            y = put(y, k, y[k] * smaller(np.float32(1e18) / peak, np.float32(1)))
    y = project(y, y, ball, rounding(peak))
    for k in range(len(y)):
        fields[first + k * n] = y[k]


def projected(kernels, fields, orders):
    out, n = kernels.asarray(fields.copy()), fields[0, 0].size
    balls = kernels.asarray(describe_balls(np.array(orders, float), fields.dtype))
    kernels.each(project_exactly, len(out) * n, out, balls, n, *[0] * fields.shape[1])()
    return kernels.to_host(out)


@formula
def both_functions(i, powers, logarithms, exponents, values):
    powers[i], logarithms[i] = exp2(exponents[i]), log2(values[i])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp2_and_log2_are_accurate_over_their_range(kernels, dtype):
    form = np.finfo(dtype)
    exponents = np.r_[-1e30, np.linspace(form.minexp + 1, -form.minexp, 999), 0].astype(dtype)
    values = np.r_[np.exp2(exponents[1:]), 1 - form.eps].astype(dtype)
    inputs = kernels.asarray(exponents), kernels.asarray(values)
    outputs = [kernels.xp.empty_like(array) for array in inputs]
    kernels.each(both_functions, len(values), *outputs, *inputs)()
    powers, logarithms = map(kernels.to_host, outputs)
    np.testing.assert_allclose(powers, np.exp2(exponents.astype(float)), rtol=3 * form.eps)
    np.testing.assert_allclose(logarithms, np.log2(values.astype(float)), rtol=3 * form.eps)


@EVERY_LAYOUT
def test_projection_matches_bisection(kernels, shape, dtype):
    fields = np.random.default_rng(1).normal(size=(len(ORDERS), len(shape), *shape)).astype(dtype)
    found = projected(kernels, fields, ORDERS)
    for x, y, p in zip(found, fields, ORDERS, strict=True):
        error = abs(x - reference.project(y, p)).max()
        assert error < 60 * np.finfo(dtype).eps, p


@EVERY_LAYOUT
@given(
    p=st.sampled_from([1 + 1e-9, 1e4, 1e300]) | st.floats(1, 60),
    size=st.sampled_from([1e-36, 1e-9, 1, 2, 1e3, 1e9, 1e36]),
    variety=st.sampled_from([0.01, 1, 20]),
    seed=st.integers(0, 2**32),
)
def test_projection_is_feasible_idempotent_and_optimal(
    kernels, shape, dtype, p, size, variety, seed
):
    rng, orders, eps = np.random.default_rng(seed), [*ORDERS, p], np.finfo(dtype).eps
    shape = (len(orders), len(shape), *(min(side, 7) for side in shape))
    fields = size * rng.choice([-1, 0, 1, 1], shape) * rng.random(shape) ** variety
    fields = without_far_edges(fields).astype(dtype)
    found = projected(kernels, fields, orders)
    np.testing.assert_allclose(projected(kernels, found, orders), found, rtol=0, atol=12 * eps)
    for x, y, p in zip(found.astype(float), fields.astype(float), orders, strict=True):
        q = reference.conjugate(p)
        assert reference.norm(x, q).max() <= 1 + 4 * eps
        is_inside = reference.norm(y, q) < 1 - 4 * eps
        np.testing.assert_allclose(
            x[:, is_inside], y[:, is_inside], rtol=0, atol=1e-30 * size + 2e-38
        )
        # y − x is normal to the ball at x exactly if Hölder's inequality is an equality.
        slack = reference.norm(y - x, p) - ((y - x) * x).sum(axis=0)
        assert (slack <= 30 * eps * abs(y).max(axis=0) + 1e-37).all(), p


@EVERY_LAYOUT
def test_iterations_match_the_reference(kernels, shape, dtype):
    orders = [1, 2, math.inf]
    batch = random_batch(kernels, shape, dtype, orders)
    expected = [reference.iterate(*problem, 10) for problem in problems_of(kernels, batch)]
    kernels.tv.iterate(batch, 10)()
    for (_, *found, _, _, _), state in zip(problems_of(kernels, batch), expected, strict=True):
        for ours, theirs in zip(found, state, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1000 * np.finfo(dtype).eps)


@EVERY_LAYOUT
def test_iterations_at_other_p_follow_the_reference_and_end_feasible(kernels, shape, dtype):
    batch = random_batch(kernels, shape, dtype, [1.02, 3, 40])
    expected = [reference.iterate(*problem, 2) for problem in problems_of(kernels, batch)]
    kernels.tv.iterate(batch, 2)()
    for (_, u, dual, _, p, _), state in zip(problems_of(kernels, batch), expected, strict=True):
        # Far from a solution, Newton's method stops within a hundredth of its input.
        np.testing.assert_allclose(u, state[0], atol=0.01)
        np.testing.assert_allclose(dual, state[1], atol=0.05)
        assert reference.norm(dual, reference.conjugate(p)).max() <= 1 + 4 * np.finfo(dtype).eps


@EVERY_LAYOUT
def test_iterations_bring_a_field_into_its_ball(kernels, shape, dtype):
    fields = np.random.default_rng(1).normal(0, 3, (len(ORDERS), len(shape), *shape))
    batch = random_batch(kernels, shape, dtype, dual=without_far_edges(fields))
    kernels.tv.iterate(batch, 2)()
    found = kernels.to_host(batch.dual).astype(float)
    assert np.array_equal(found, without_far_edges(found))
    for dual, p in zip(found, ORDERS, strict=True):
        assert reference.norm(dual, reference.conjugate(p)).max() <= 1 + 4 * np.finfo(dtype).eps


@EVERY_LAYOUT
@pytest.mark.parametrize("relax", [False, True])
def test_a_dual_step_matches_the_reference(kernels, shape, dtype, relax):
    batch = random_batch(kernels, shape, dtype, [1, 2, math.inf])
    before, out = problems_of(kernels, batch), kernels.xp.empty_like(batch.u)
    kernels.tv.dual_step(out, batch, relax)()
    found = zip(kernels.to_host(batch.dual), kernels.to_host(out), strict=True)
    for (_, u, old, c, p, schedule), (dual, divergence) in zip(before, found, strict=True):
        inverse_tau, growth, sigma_tau, rho = schedule
        sigma = sigma_tau * (inverse_tau + growth)
        new = reference.project(old + sigma * reference.gradient(u, c), p)
        expected, atol = old + (rho if relax else 1) * (new - old), 200 * np.finfo(dtype).eps
        np.testing.assert_allclose(dual, expected, rtol=0, atol=atol)
        np.testing.assert_allclose(divergence, reference.divergence(expected, c), rtol=0, atol=atol)


def test_a_problem_whose_inverse_tau_is_zero_rests(kernels):
    batch = random_batch(kernels, *LAYOUTS[0], [2, 2])
    batch.schedules[0, 0] = 0
    before = problems_of(kernels, batch)
    kernels.tv.iterate(batch, 2)()
    after = problems_of(kernels, batch)
    assert all(map(np.array_equal, before[0], after[0]))
    assert not np.array_equal(before[1][1], after[1][1])


@pytest.mark.parametrize(
    ("shape", "dtype"), [*LAYOUTS, ((2, 300), np.float32), ((301,), np.float64)]
)
def test_gap_terms_match_the_reference(kernels, shape, dtype):
    batch = random_batch(kernels, shape, dtype)
    out = kernels.xp.empty((len(ORDERS), 4), dtype)
    kernels.tv.gap(out, batch)()
    for sums, (f, u, dual, c, p, _) in zip(
        kernels.to_host(out), problems_of(kernels, batch), strict=True
    ):
        v, slopes = f + reference.divergence(dual, c), reference.gradient(u, c)
        variation = reference.norm(slopes, p).sum()
        expected = ((u - v) ** 2).sum(), variation - (slopes * dual).sum(), variation, (v * v).sum()
        np.testing.assert_allclose(sums, expected, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("signal", ["noise", "ramp", "steps", "parabola", "ties"])
def test_lines_meet_the_optimality_conditions(kernels, signal):
    batch = random_batch(kernels, (500,), np.float64, [2] * 4)
    x = np.linspace(0, 1, 500)
    if signal != "noise":
        ties = np.random.default_rng(0).integers(4, size=500) / 10
        signals = {"ramp": x, "steps": x // 0.2 % 2, "parabola": x * x, "ties": ties}
        batch.targets[...] = kernels.asarray(signals[signal])
    batch.weights[:, 0] = kernels.asarray([1e-4, 0.1, 5, 1e3])
    kernels.tv.solve_lines(batch, 500)()
    for f, u, dual, c, _, _ in problems_of(kernels, batch):
        np.testing.assert_allclose(u, f + reference.divergence(dual, c), rtol=0, atol=1e-10)
        jumps = np.diff(u)
        assert abs(dual).max() <= 1
        assert np.array_equal(dual[0, :-1][jumps != 0], np.sign(jumps[jumps != 0]))


@given(n=st.integers(2, 400), levels=st.sampled_from([2, 5, 10**9]), seed=st.integers(0, 2**32))
def test_lines_of_any_length_close_their_gap(n, levels, seed):
    kernels, rng = open_kernels("cpu"), np.random.default_rng(seed)
    batch = random_batch(kernels, (n,), np.float64, [2] * 8)
    batch.targets[...] = rng.integers(levels, size=(2, n)) / levels
    batch.targets[1] = batch.targets[1].cumsum() / 10
    batch.weights[:, 0] = np.repeat([0.01, 0.2, 1, 30], 2)
    kernels.tv.solve_lines(batch, n)()
    for f, u, dual, c, _, _ in problems_of(kernels, batch):
        np.testing.assert_allclose(u, f + reference.divergence(dual, c), rtol=0, atol=1e-10)
        assert (abs(np.diff(u)) - np.diff(u) * dual[0, :-1]).sum() < 1e-10


@pytest.mark.parametrize("orders", [[1.5], ORDERS])
def test_threads_do_not_change_a_bit(monkeypatch, orders):
    kernels, results = open_kernels("cpu"), []
    threads.pool()  # the parts of a launch may outnumber its threads
    for count in (1, 2, 3, 4):  # the last has bands too short to save room
        monkeypatch.setattr(threads, "count", lambda count=count: count)
        batch = random_batch(kernels, (131, 263), np.float32, orders)
        kernels.tv.iterate(batch, 20)()
        kernels.tv.dual_step(divergence := np.empty_like(batch.u), batch, True)()
        results.append((batch.u, batch.dual, divergence))
    assert all(
        np.array_equal(a, b) for other in results for a, b in zip(other, results[0], strict=True)
    )
