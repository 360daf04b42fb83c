"""Timing several contenders at one job, and the inputs that they share."""

import contextlib
import multiprocessing
import time
from typing import Any, NamedTuple

import numpy as np

from bench import common

TURNS, TURN_SECONDS = 3, 0.5
REST_SECONDS = 0.25  # in which the last contender's threads stop spinning


class Case(NamedTuple):
    """A job. `inputs(shape)` gives the arguments of `ours` and of each of the `peers`, by name."""

    name: str
    inputs: Any
    ours: Any
    peers: dict[str, Any]


class Time(NamedTuple):
    seconds: float
    result: Any  # of the first call, if it is an array


def photograph(shape, dtype=np.float32, data=None):
    """An RGB photograph of any shape: in [0, 1], or in an integer type's range."""
    rgb = common.mirrored(*common.photographs(data, "kodak", count=1).values(), shape)
    if np.issubdtype(dtype, np.integer):
        rgb = (rgb * np.iinfo(dtype).max).round()
    return rgb.astype(dtype)


def noisy(image, sigma=0.05, seed=0):
    noise = np.random.default_rng(seed).standard_normal(image.shape, np.float32)
    return (image + sigma * noise).astype(image.dtype)


def _serve(contender, pipe):
    call = contender()
    result = call()
    pipe.send(result if isinstance(result, np.ndarray) else None)
    while pipe.recv():
        times = [common.timed(call)[1]]
        while sum(times) < TURN_SECONDS:
            times.append(common.timed(call)[1])
        pipe.send(min(times))


def race(contenders):
    """Each contender's least time, by name. A contender does its set-up, and returns its call.

    Each has a process, so that none inherits another's threads or allocator. They take turns, so
    that a slow spell of the machine falls on all. The caller must not have used OpenMP.
    """
    context, pipes, results = multiprocessing.get_context("fork"), {}, {}
    with contextlib.ExitStack() as stack:
        for name, contender in contenders.items():
            pipes[name], theirs = context.Pipe()
            process = context.Process(target=_serve, args=(contender, theirs))
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            theirs.close()  # so that a failure raises here, rather than hangs
            results[name] = pipes[name].recv()
        times = {name: [] for name in pipes}
        for _ in range(TURNS):
            for name, pipe in pipes.items():
                time.sleep(REST_SECONDS)
                pipe.send(True)
                times[name].append(pipe.recv())
    return {name: Time(min(times[name]), results[name]) for name in pipes}


def quickest(*calls):
    """Whichever of a peer's settings does the job soonest."""
    return min(calls, key=lambda call: common.best_time(call, 2))
