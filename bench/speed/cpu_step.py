"""Time and memory of a training step on the CPU, for many networks, beside PyTorch.

The contenders are those of steps.py. Each runs in a process of its own, and PyTorch gets
the faster of its two memory formats. Memory is the growth of that process's peak resident size,
from after its imports; PyTorch's is from a run that gives freed memory back. The first results must
agree.
"""

import argparse
import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from bench import common
from bench.speed.steps import PEERS, ours, own_layers, pretrained, unet
from lpdip.methods.pretrained.model import FEATURES
from lpdip_kernels import open_kernels
from lpdip_kernels.cpu.runtime import threads

# The network, its input's (batch, height, width, channels), and its optimiser.
CASES = {
    "published": (unet(), (1, 256, 256, 32), "Adam"),
    "published-small": (unet(), (1, 64, 64, 32), "Adam"),
    "width256-small": (unet(width=256, skip=64, levels=3), (1, 32, 32, 32), "Adam"),
    "width100": (unet(inputs=13, width=100, skip=37, levels=3), (1, 120, 168, 13), "Adam"),
    "width48": (unet(width=48, skip=4), (1, 256, 256, 32), "Adam"),
    "width32-kodak": (unet(width=32, skip=4), (1, 512, 768, 32), "Adam"),
    "width16-deep": (unet(inputs=1, width=16, skip=0, levels=7), (1, 256, 384, 1), "Adam"),
    "width8-batch": (unet(inputs=3, width=8, skip=8, levels=2), (64, 16, 16, 3), "Adam"),
    "width5-odd": (unet(inputs=5, width=5, skip=5, levels=1), (3, 101, 173, 5), "Adam"),
    "transposed": (unet(width=64, skip=16, upsample="transposed"), (1, 160, 224, 32), "Adam"),
    "own-layers": (own_layers, (2, 90, 126, 3), "Adam"),
    "pretrained-adam": (pretrained, (4, 64, 64, FEATURES), "Adam"),
    "pretrained-muon": (pretrained, (16, 64, 64, FEATURES), "Muon"),
    "pretrained-forward": (pretrained, (1, 512, 768, FEATURES), None),
}
AGREEMENT = 1e-3  # of the largest result


def _warm_ours():
    open_kernels("cpu").reduce(np.empty(1, np.float32), np.ones(1, np.float32))()


def _warm_pytorch():
    import torch

    torch.set_num_threads(threads.count())
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])


def measure(late_imports, contender, case, seconds):
    """The least time of a step, the growth in bytes, and a corner of the first result."""
    late_imports()
    before, step, times = _peak_bytes(), contender(*case), []
    corner = step()[0, -64:, -64:].copy()
    while len(times) < 2 or sum(times) < seconds:
        times.append(common.timed(step)[1])
    return min(times), _peak_bytes() - before, corner


def _peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def race(name, seconds, compiled):
    case = CASES[name]
    time, memory, result = apart(measure, _warm_ours, ours, case, seconds)
    peers = [partial(peer, compiled=compiled) for peer in PEERS.values()]
    found = [apart(measure, _warm_pytorch, peer, case, seconds) for peer in peers]
    times, _, results = zip(*found, strict=True)
    frugal = partial(peers[np.argmin(times)], frugal=True)
    _, their_memory, _ = apart(measure, _warm_pytorch, frugal, case, 0)
    np.testing.assert_allclose(result, results[0], rtol=0, atol=AGREEMENT * abs(result).max())
    speeds = 1e3 * time, 1e3 * min(times), min(times) / time
    return [name, "×".join(map(str, case[1])), *speeds, memory >> 20, their_memory >> 20]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each timing")
    parser.add_argument("--compile", action="store_true", help="give PyTorch torch.compile")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    multiprocessing.set_forkserver_preload(["__main__", "torch._dynamo"])
    for build, shape, optimiser in CASES["width5-odd"], CASES["pretrained-muon"]:
        tiny = build, (1, 8, 8, shape[3]), optimiser
        apart(measure, _warm_ours, ours, tiny, 0)  # compiling would count as memory
    header = ["Network", "Input", "ms", "PyTorch, ms", "Speed-up", "MiB", "PyTorch, MiB"]
    print(common.table(header, []))
    for name in options.cases or CASES:
        print(common.line(race(name, options.seconds, options.compile), digits=1), flush=True)


if __name__ == "__main__":
    main()
