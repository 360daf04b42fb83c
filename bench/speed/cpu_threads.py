"""The thread team beside Numba's public means, on steps that users run.

Each contender runs the same compiled kernels, cut into the same parts, so only the sharing differs.
The public ones are flattered: a call passes two integers, where theirs would unbox every array.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

import lpdip
from bench import common
from lpdip import nn
from lpdip_kernels.cpu.runtime import team, threads


@numba.njit(nogil=True)
def _run_part(task, part):
    mode = team._set_denormal_mode(team.FLUSH_DENORMALS)
    team._run(task, part)
    team._set_denormal_mode(mode)


@numba.njit(parallel=True)
def _run_parts(task, parts):
    for part in numba.prange(parts):
        _run_part(task, np.int64(part))


def with_prange(program):
    for task in program.tasks:
        if task.parts > 1:
            _run_parts(task.address, task.parts)
        else:
            _run_part(task.address, 0)


POOL = ThreadPoolExecutor(max(threads.count() - 1, 1))


def with_pool(program):
    for task in program.tasks:
        others = [POOL.submit(_run_part, task.address, part) for part in range(1, task.parts)]
        _run_part(task.address, 0)
        for other in others:
            other.result()


CONTENDERS = {"Team": threads.Program.__call__, "prange": with_prange, "nogil, pool": with_pool}


def training_step(side, **design):
    network = nn.UNet(**design, rng=0, device="cpu")
    plan = network.plan((1, side, side, 32))
    plan.input[...] = np.random.default_rng(0).random(plan.input.shape)
    plan.output_gradient[...] = 1e-3
    return network.kernels.graph([plan.forward, plan.backward, nn.Adam(network, 1e-6).launch])


def steps():
    noisy = np.random.default_rng(0).normal(0.5, 0.1, (512, 512)).astype(np.float32)
    small, one_pass = noisy[:128, :128].copy(), lpdip.Pretrained(steps=0)
    return {
        "A training step, width 32, 64×64": training_step(64, width=32, skip=4),
        "A training step, width 48, 128×128": training_step(128, width=48, skip=4),
        "A training step, width 48, 256×256": training_step(256, width=48, skip=4),
        "One pre-trained pass, 512×512": lambda: lpdip.demosaic(
            noisy, "RGGB", one_pass, sigma=0.1, device="cpu"
        ),
        "TV denoising, 128×128": lambda: lpdip.denoise_tvp(small, 0.1, device="cpu"),
        "TV denoising, 512×512": lambda: lpdip.denoise_tvp(noisy, 0.1, device="cpu"),
    }


def race(step, seconds):
    """Each contender's median time. They take turns, with a rest in which spinning threads stop."""
    times = {name: [] for name in CONTENDERS}
    for _ in range(3):
        for name, call in CONTENDERS.items():
            threads.Program.__call__ = call
            time.sleep(0.05)
            step()
            end = time.perf_counter() + seconds / 3
            while time.perf_counter() < end:
                times[name].append(common.timed(step)[1])
    return [1e3 * np.median(each) for each in times.values()]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=1.5, help="for each timing")
    seconds = parser.parse_args().seconds
    header = ["Step", *(f"{name}, ms" for name in CONTENDERS), "The faster of those ÷ team"]
    print(common.table(header, []))
    for name, step in steps().items():
        ours, *others = race(step, seconds)
        print(common.line([name, ours, *others, min(others) / ours], digits=2), flush=True)
    layer = numba.threading_layer() if threads.count() > 1 else "none"
    print(f"{threads.describe()}; prange's threading layer: {layer}")


if __name__ == "__main__":
    main()
