"""Running compiled kernels on every core."""

import atexit
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numba
import numpy as np

from lpdip_kernels import machine
from lpdip_kernels.contract import Launch, merge_runs
from lpdip_kernels.cpu.runtime import self_test, team
from lpdip_kernels.cpu.runtime.tasks import Task, pointer

TASKS_BETWEEN_SIGNALS = 32  # Python sees Ctrl-C only between programs

count = functools.cache(machine.thread_count)  # scratch space and the pool are sized by it


def describe() -> str:
    return f"{count()} thread{'s' * (count() > 1)}"


def parts_for(work: float, worth_a_thread: float) -> int:
    return max(1, min(count(), int(work / worth_a_thread)))


def spread(kernel: Callable[..., None], parts: int, *arguments: Any) -> Launch:
    """Bind `kernel(part, parts, *arguments)`, to run once for each of `parts` parts.

    The kernel is `@compiled`, and takes arrays, numbers, None and tuples of them. Parts may run in
    any order, or one after another, so none may wait for another. Denormal floats count as zero.
    """
    return Program([Task(kernel, parts, arguments)])


def graph(launches: Iterable[Launch]) -> Launch:
    """A chain in which neighbouring kernels run without a return to Python."""
    return merge_runs(launches, Program, _merged)


def _merged(programs: list[Any]) -> list[Launch]:
    tasks = _tasks(programs)
    starts = range(0, len(tasks), TASKS_BETWEEN_SIGNALS)
    return [Program(tasks[start : start + TASKS_BETWEEN_SIGNALS]) for start in starts]


def side_by_side(sequences: list[list[Launch]]) -> Launch:
    """Run equally long sequences of one-part kernels, each on a thread of its own."""
    inner = list(map(_tasks, sequences))
    table = np.array([[task.address for task in tasks] for tasks in inner], np.int64)
    outer = Task(team.run_row, len(table), (pointer(table), table.shape[1]))
    outer.needs.append(inner)
    return Program([outer])


def _tasks(programs: Iterable[Any]) -> list[Task]:
    return [task for program in programs for task in program.tasks]


class Program:
    """Tasks that run one after another."""

    def __init__(self, tasks: list[Task]) -> None:
        self.tasks = tasks

    @functools.cached_property
    def _table(self) -> tuple[Any, int]:
        """The tasks' addresses and their most parts. Many a program is merged, and never run."""
        addresses = np.array([task.address for task in self.tasks], np.int64)
        return pointer(addresses), max(task.parts for task in self.tasks)

    def __call__(self) -> None:
        table, parts = self._table
        if pool().run(table.address, len(self.tasks), parts):
            raise RuntimeError("a compiled kernel raised an exception")


class Pool:
    """The helper threads, which sleep in Python and work in `team.assist`."""

    def __init__(self) -> None:
        self._board = np.zeros(team.MAILBOXES + team.SPACING * count(), np.int64)
        self._address = self._board.ctypes.data
        self._give_way = _yield_function()
        self._open = True
        self._alarms = [threading.Event() for _ in range(1, count())]
        self_test.check(self._run_alone)
        self._helpers = [
            threading.Thread(target=self._assist, args=(part,), name=f"lpdip-{part}", daemon=True)
            for part in range(1, count())
        ]
        if self._helpers:
            team.assist.compile((numba.int64,) * 3)  # not in a thread that a fork could orphan
        for helper in self._helpers:
            helper.start()
        atexit.register(self.close)

    def run(self, tasks: int, length: int, parts: int) -> int:
        for alarm in self._alarms[: parts - 1]:
            if not alarm.is_set():
                alarm.set()
        threads = min(parts, len(self._helpers) + 1)
        return team.lead(tasks, length, self._address, threads, self._give_way)

    def _run_alone(self, task: Task) -> int:
        table = np.array([task.address], np.int64)
        return team.lead(table.ctypes.data, 1, self._address, 1, self._give_way)

    def _assist(self, part: int) -> None:
        alarm = self._alarms[part - 1]
        while self._open and alarm.wait():
            alarm.clear()
            team.assist(part, self._address, self._give_way)

    def close(self) -> None:
        """Bring the helpers out of compiled code, which the interpreter is about to free."""
        self._open = False
        for alarm, helper in zip(self._alarms, self._helpers, strict=True):
            if helper.is_alive():
                alarm.set()
                helper.join(timeout=1)


def _yield_function() -> Any:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value


pool = functools.cache(Pool)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)  # a child has none of the helpers
