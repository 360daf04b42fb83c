"""Time and memory of a network's training step on the CPU, beside PyTorch on the same cores.

A step is the forward pass, the gradient of the squared error, the backward pass and Adam. Each
contestant runs in a process of its own, and PyTorch gets the faster of its two memory formats.
Memory is the growth of that process's peak resident size, from after its imports.
"""

import argparse
import collections
import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import common
import numpy as np

from lpdip import nn
from lpdip.training.model import INPUTS, Design
from lpdip_kernels import Chain
from lpdip_kernels.contract import Operand
from lpdip_kernels.cpu import threads
from lpdip_kernels.cpu.backend import CpuKernels
from lpdip_kernels.cpu.plans import Job, plan
from lpdip_kernels.jit import formula


class Case(NamedTuple):
    settings: dict | None  # of `nn.UNet`, or None for the pre-trained method's network
    size: tuple[int, int, int]  # batch, height, width
    training: bool = True

    @property
    def shape(self):
        return (*self.size, INPUTS if self.settings is None else self.settings.get("inputs", 32))


CASES = {
    "published": Case({}, (1, 256, 256)),
    "published-skip4": Case({"skip": 4}, (1, 256, 256)),
    "published-small": Case({}, (1, 64, 64)),
    "width32-small": Case({"width": 32, "skip": 4}, (1, 64, 64)),
    "width48": Case({"width": 48, "skip": 4}, (1, 256, 256)),
    "width32-kodak": Case({"width": 32, "skip": 4}, (1, 512, 768)),
    "width64-kodak": Case({"width": 64, "skip": 8}, (1, 512, 768)),
    "odd": Case({"inputs": 5, "width": 19, "skip": 3, "levels": 2}, (3, 100, 172)),
    "transposed": Case({"width": 64, "skip": 16, "upsample": "transposed"}, (1, 160, 224)),
    "pretrained-patches": Case(None, (4, 64, 64)),
    "pretrained-forward": Case(None, (1, 512, 768), training=False),
}


@formula
def _error_gradient(i, out, result, target, factor):
    out[i] = factor * (result[i] - target[i])


def our_launches(case, kernels):
    if case.settings is None:
        network = Design().network(kernels)
    else:
        network = nn.UNet(**case.settings, rng=0, device=kernels)
    passes, rng = network.plan(case.shape, case.training), np.random.default_rng(0)
    rng.standard_normal(dtype=np.float32, out=passes.input)
    if not case.training:
        return [passes.forward]
    target = rng.random(passes.output.shape, np.float32)
    arrays = passes.output_gradient, passes.output, target
    error = kernels.each(_error_gradient, target.size, *arrays, 2 / target.size)
    return [passes.forward, error, passes.backward, nn.Adam(network, 1e-4).launch]


def ours(case, seconds):
    kernels = CpuKernels()
    kernels.reduce(np.empty(1, np.float32), np.ones(1, np.float32))()  # Numba's own late imports
    before = _peak_bytes()
    return _median_time(kernels.graph(our_launches(case, kernels)), seconds), _peak_bytes() - before


def pytorch(case, seconds, layout, compiled):
    import torch
    from torch_unet import TorchUNet, torch_residual_unet

    torch.set_num_threads(threads.count())
    torch.set_flush_denormal(True)
    torch.set_grad_enabled(case.training)
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # its own late imports
    before = _peak_bytes()
    batch, height, width, inputs = case.shape
    layout = getattr(torch, layout)
    if case.settings is None:
        model = torch_residual_unet(inputs, Design()).to(memory_format=layout)
    else:
        model = TorchUNet(**case.settings).to(memory_format=layout)
    x = torch.randn(batch, inputs, height, width).contiguous(memory_format=layout)
    target = torch.rand(batch, 3, height, width).contiguous(memory_format=layout)
    adam = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
    run = torch.compile(model) if compiled else model

    def step():
        result = run(x)
        if case.training:
            adam.zero_grad()
            torch.nn.functional.mse_loss(result, target).backward()
            adam.step()

    return _median_time(step, seconds), _peak_bytes() - before


def _median_time(step, seconds):
    step()
    times = []
    while len(times) < 3 or sum(times) < seconds:
        times.append(common.timed(step)[1])
    return statistics.median(times)


def _peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def race(names, seconds, compiled):
    multiprocessing.set_forkserver_preload(["__main__", "torch._dynamo"])
    _apart(ours, CASES["odd"], 0)  # compiling would count as memory
    rows = []
    for name in names:
        case = CASES[name]
        time, memory = _apart(ours, case, seconds)
        layouts = ("contiguous_format", "channels_last")
        peers = [_apart(pytorch, case, seconds, layout, compiled) for layout in layouts]
        their_time, their_memory = map(min, zip(*peers, strict=True))
        times = [1e3 * time, 1e3 * their_time, their_time / time]
        rows.append([name, "×".join(map(str, case.size)), *times, memory >> 20, their_memory >> 20])
        print(f"{name}: {time:.4f} s beside {their_time:.4f} s", file=sys.stderr)
    header = ["Network", "Input", "ms", "PyTorch, ms", "Speed-up", "MiB", "PyTorch, MiB"]
    print(common.table(header, rows, digits=1))


class Work(NamedTuple):
    label: str
    operations: int  # as executed: Winograd's savings are not counted as speed
    bytes: int


class NotingKernels:
    """A back end whose launches say what they are."""

    def __init__(self, detailed):
        self.kernels, self.detailed, self.work = CpuKernels(), detailed, {}

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass

    def __getattr__(self, name):
        member = getattr(self.kernels, name)
        if not name.startswith(("conv", "combine", "operand", "load", "reduce", "each")):
            return member

        def bind(*arguments, **options):
            launch = member(*arguments, **options)
            self.work[launch] = self._describe(name, arguments)
            return launch

        return bind

    def _describe(self, name, arguments):
        values = [each.values if isinstance(each, Operand) else each for each in arguments]
        arrays = [each for each in values if isinstance(each, np.ndarray)]
        size = sum(array.nbytes for array in arrays)
        if name == "operand_gradient" and len(arguments) > 4 and arguments[4]:
            size += 2 * arrays[0].nbytes  # a normalisation's gradient reads its inputs twice
        if name == "each":
            label = arguments[0].__module__.rpartition(".")[2] + "." + arguments[0].__name__
            return Work(label if self.detailed else "Adam and other formulas", 0, size)
        if not name.startswith("conv"):
            return Work(f"{name} {arrays[0].shape}" if self.detailed else name, 0, size)
        weights, y = (
            arrays[i] for i in {"conv": (2, 0), "conv_input_gradient": (2, 1)}.get(name, (0, 2))
        )
        window, channels = arguments[3], weights.shape[2:]
        tiling = plan(Job(window, "forward", y.shape[:3], *channels), 1).layout
        products = tiling.grid.size * tiling.sums.terms.array.size // 2 * channels[0] * channels[1]
        label = f"{name}, {window.size}×{window.size} {window.resample}"
        return Work(
            f"{label} {channels} {y.shape[:3]}" if self.detailed else label, 2 * products, size
        )


def matrix_product_rate():
    """Operations a second in BLAS's float32 product."""
    matrix = np.ones((2048, 2048), np.float32)
    product = common.best_time(lambda: matrix @ matrix, 3)
    return 2 * len(matrix) ** 3 / product


def profile(name, seconds, detailed):
    kernels = NotingKernels(detailed)
    launches = Chain(our_launches(CASES[name], kernels)).launches
    times = collections.defaultdict(list)
    start = time.perf_counter()
    while len(times[launches[0]]) < 4 or time.perf_counter() < start + seconds:
        for launch in launches:
            times[launch].append(common.timed(launch)[1])
    totals = collections.defaultdict(lambda: np.zeros(3))
    for launch in launches:
        label, *work = kernels.work[launch]
        totals[label] += [statistics.median(times[launch]), *work]
    large = np.ones((3, 2**25), np.float32)
    stream = kernels.each(_error_gradient, large.shape[1], *large, 1.0)
    bandwidth, peak = large.nbytes / common.best_time(stream, 3), _apart(matrix_product_rate)
    whole, rows = sum(total[0] for total in totals.values()), []
    for label, (spent, operations, size) in sorted(totals.items(), key=lambda item: -item[1][0]):
        rates = operations / spent, size / spent
        bound = max(rates[0] / peak, rates[1] / bandwidth)
        speeds = [round(rate / 1e9) or None for rate in rates]
        rows.append([label, 1e3 * spent, f"{spent / whole:.1%}", *speeds, f"{bound:.0%}"])
    print(f"{name}: {1e3 * whole:.1f} ms on {threads.describe()}")
    print(f"Peak: {peak / 1e9:.0f} GFLOP/s in BLAS, {bandwidth / 1e9:.0f} GB/s from memory\n")
    print(common.table(["Kernel", "ms", "Share", "GFLOP/s", "GB/s", "Of the nearer peak"], rows))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--seconds", type=float, default=2.0, help="for each timing")
    parser.add_argument("--compile", action="store_true", help="give PyTorch torch.compile")
    parser.add_argument("--profile", action="count", help="time our kernels; twice for each shape")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    names = options.cases or list(CASES)
    if options.profile:
        for name in names:
            profile(name, options.seconds, options.profile > 1)
    else:
        race(names, options.seconds, options.compile)


if __name__ == "__main__":
    main()
