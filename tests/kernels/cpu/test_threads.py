"""Binding kernels to records, and sharing their parts between threads."""

import _thread
import multiprocessing
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lpdip_kernels.cpu.runtime import tasks, threads
from lpdip_kernels.cpu.runtime.compiler import compiled

pytestmark = pytest.mark.usefixtures("three_threads")


@compiled
def _rotate(part, parts, out, values):
    """Reads what another part wrote in the task before."""
    if values[part] < 0:
        raise ValueError
    out[part] = values[(part + 1) % parts] + 1


@compiled
def _echo(part, parts, out, flag, nothing, numbers, view):
    out[0], out[1] = flag, nothing is None
    out[2], out[3], out[4], out[5] = numbers[0], numbers[1][0], numbers[1][1], numbers[2]
    out[6], out[7] = view[1, -1], view.size


def _rotations(rounds, parts=3):
    first, second = np.arange(parts, dtype=np.float32), np.zeros(parts, np.float32)
    pair = [
        threads.spread(_rotate, parts, *arrays) for arrays in [(second, first), (first, second)]
    ]
    return threads.graph(pair * rounds), first


def _check_rotations(rounds=150, parts=3):
    graph, values = _rotations(rounds, parts)
    graph()
    np.testing.assert_array_equal(values, np.roll(np.arange(parts), -2 * rounds) + 2 * rounds)


def test_arguments_of_every_kind_arrive():
    out, view = np.zeros(8), np.arange(24, dtype=np.int16).reshape(4, 6)[::2, 4::-2]
    numbers = (-(2**40), (np.float32(0.5), np.int8(-3)), 0.1)
    threads.spread(_echo, 1, out, True, None, numbers, view)()
    assert out.tolist() == [1, 1, -(2**40), 0.5, -3, 0.1, 12, 6]


def test_other_arguments_are_refused():
    with pytest.raises(TypeError, match="list"):
        threads.spread(_rotate, 1, [0.0], np.zeros(1))


@pytest.mark.parametrize("parts", [1, 2, 3, 7])
def test_each_task_sees_all_of_the_one_before(parts):
    _check_rotations(parts=parts)


def test_several_python_threads_at_once():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(_check_rotations, [300] * 24))


def test_threads_that_first_bind_a_kernel_together_share_its_code(monkeypatch):
    monkeypatch.setattr(tasks, "_entries", {})
    together, values = threading.Barrier(4), np.zeros(1, np.float32)

    def adapter(_):
        together.wait()
        return tasks.Task(_rotate, 1, (values, values)).record[tasks.ADAPTER]

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(adapter, range(4)))) == 1


def test_threads_may_load_the_kernels_at_the_same_time():
    code = """
import concurrent.futures, lpdip, numpy as np
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    rgb = lpdip.demosaic(np.ones((64, 64)), "RGGB", device="cpu", tile=32, executor=pool)
assert np.allclose(rgb, 1, atol=1e-3)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=280)


@pytest.mark.parametrize(
    "fault", [lambda words: words[:-1], lambda words: [*words[:-2], *words[:-3:-1]]]
)
def test_a_changed_calling_convention_is_caught_before_any_kernel_runs(monkeypatch, fault):
    flatten = tasks._flatten

    def muddled(values, words, kinds):
        flatten(values, words, kinds)
        if isinstance(values[-1], np.ndarray):
            words[:] = fault(words)

    with monkeypatch.context() as patches, pytest.raises(RuntimeError, match="calling convention"):
        patches.setattr(tasks, "_flatten", muddled)
        patches.setattr(tasks, "_entries", {})
        threads.Pool()


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_its_own_threads():
    def check():
        _check_rotations()
        assert threading.active_count() == 3

    _check_rotations()
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


@pytest.fixture
def interruptible():
    """A shell's background job starts with SIGINT ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


def test_an_interrupt_ends_a_long_graph_and_harms_nothing(interruptible):
    graph, values = _rotations(2000)
    endless = threads.graph([graph] * 20)

    def interrupt_once_it_runs():  # and not while it compiles
        while values[0] <= 0:
            time.sleep(0.001)
        _thread.interrupt_main()

    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt_once_it_runs, daemon=True).start()
        for _ in range(10_000):
            endless()
    assert values[0] > 0
    _check_rotations()


@pytest.mark.parametrize("part", range(3))
def test_an_exception_in_any_part_is_reported(part):
    graph, values = _rotations(1)
    values[part] = -1
    with pytest.raises(RuntimeError, match="raised"):
        graph()
    _check_rotations()


def test_the_callers_denormals_survive_a_launch():
    _check_rotations()
    assert np.float32(1e-30) * np.float32(1e-10) > 0
