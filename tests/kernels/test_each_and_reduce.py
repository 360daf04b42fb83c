"""Formulas run over elements, reductions, and graphs of both."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lpdip_kernels import Chain
from lpdip_kernels.elementwise.arithmetic import increment
from lpdip_kernels.jit import formula
from tests.kernels.harness import seeds

every_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])
every_kind = pytest.mark.parametrize("kind", ["sum", "peak"])


@formula
def _accumulate(index, out, values, factor, offset):
    out[index] += factor * values[index + offset]


@formula
def _store_scalars(index, out, whole, single, double):
    out[0] = whole
    out[1] = single
    out[2] = double


@given(count=st.integers(1, 300), offset=st.integers(0, 5))
@example(count=9001, offset=1)
def test_each_calls_every_index_once_and_no_other(kernels, count, offset):
    values = np.arange(count + offset, dtype=np.float32)
    out = kernels.asarray(np.ones(count + 3, np.float32))
    kernels.each(_accumulate, count, out, kernels.asarray(values), 0.5, offset)()
    np.testing.assert_array_equal(kernels.to_host(out), [*(1 + values[offset:] / 2), 1, 1, 1])


def test_each_types_its_scalars(kernels):
    out = kernels.asarray(np.full((1, 3), np.nan))
    kernels.each(_store_scalars, 1, out, 2**40 + 1, 0.1, np.float64(0.1))()
    assert kernels.to_host(out).tolist() == [[2**40 + 1, float(np.float32(0.1)), 0.1]]


def _typed_at_a_prompt(value):
    namespace = {}
    exec(f"def fill(index, out): out[index] = {value}", namespace)
    return formula(namespace["fill"])


def _closure(value):
    def fill(index, out):
        out[index] = value

    return formula(fill)


@pytest.mark.parametrize("define", [_typed_at_a_prompt, _closure])
def test_a_redefined_formula_does_not_run_stale_code(kernels, define):
    out = kernels.xp.zeros(1, np.float32)
    for value in (2, 3):
        kernels.each(define(value), 1, out)()
        assert kernels.to_host(out)[0] == value


@every_float
@every_kind
@given(rows=st.integers(1, 5), length=st.integers(1, 700), seed=seeds)
@example(rows=1, length=70001, seed=0)
@example(rows=3, length=9000, seed=0)
@example(rows=70, length=3, seed=0)
def test_reduce(kernels, dtype, kind, rows, length, seed):
    values = np.random.default_rng(seed).normal(-0.5, 1, (rows, length)).astype(dtype)
    out = kernels.asarray(np.full(rows, np.nan, dtype))
    launch = kernels.reduce(out, kernels.asarray(values), kind)
    launch()
    first = kernels.to_host(out)
    if kind == "peak":
        np.testing.assert_array_equal(first, np.abs(values).max(axis=1))
    else:
        limit = 8 * np.finfo(dtype).eps * np.abs(values).sum(axis=1).max()
        np.testing.assert_allclose(first, values.sum(axis=1, dtype=float), rtol=0, atol=limit)
    launch()
    np.testing.assert_array_equal(kernels.to_host(out), first)


@every_float
@every_kind
@pytest.mark.parametrize("place", [0, 2500, 5002])
def test_reduce_keeps_a_nan_in_its_own_row(kernels, dtype, kind, place):
    values = np.ones((3, 5003), dtype)
    values[1, place] = np.nan
    out = kernels.asarray(np.zeros(3, dtype))
    kernels.reduce(out, kernels.asarray(values), kind)()
    total = 5003 if kind == "sum" else 1
    np.testing.assert_array_equal(kernels.to_host(out), [total, np.nan, total])


def test_a_graph_takes_python_callables_between_its_kernels(kernels):
    values = kernels.asarray([0], np.float32)

    def triple():
        values[...] *= 3

    add_one = increment(kernels, values)
    graph = kernels.graph([add_one, triple, add_one, add_one, triple])
    graph()
    graph()
    kernels.graph([])()
    assert kernels.to_host(values)[0] == 150


def test_a_graph_runs_its_launches_in_order_once_a_call(kernels):
    ones, counts, sums = (kernels.asarray(np.full(200, v, np.float32)) for v in (1, 0, 0))
    total = kernels.asarray(np.zeros(1, np.float32))
    inner = [
        kernels.each(_accumulate, 200, counts, ones, 1.0, 0),
        kernels.each(_accumulate, 200, sums, counts, 1.0, 0),
    ]
    graph = kernels.graph([Chain(inner), kernels.reduce(total, sums)])
    for _ in range(4):
        graph()
    assert kernels.to_host(total) == 200 * (1 + 2 + 3 + 4)


@formula
def _write_then_read(index, first, second, out):
    first[index] = 1
    second[index] = 2
    out[index] = first[index]


def test_each_allows_one_array_under_two_names(kernels):
    first, second, out = (kernels.asarray(np.zeros(100, np.float32)) for _ in range(3))
    for other, expected in [(second, 1), (first, 2)]:
        kernels.each(_write_then_read, 100, first, other, out)()
        np.testing.assert_array_equal(kernels.to_host(out), expected)
