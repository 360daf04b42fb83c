"""Each CPU kernel's share of a step from cpu_step.py, and how near it is to the machine's peak."""

import argparse
import collections
import statistics
import time
from typing import NamedTuple

import numpy as np

from bench import common
from bench.speed import squared_error
from bench.speed.cpu_step import CASES, apart
from bench.speed.steps import our_launches
from lpdip_kernels import Chain
from lpdip_kernels.contract import Operand
from lpdip_kernels.cpu.backend import CpuKernels
from lpdip_kernels.cpu.conv.plans import Convolution, plan
from lpdip_kernels.cpu.runtime import threads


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
            self.work[launch] = self._describe(name, arguments, options)
            return launch

        return bind

    def _describe(self, name, arguments, options):
        given = *arguments, options.get("addend")
        values = [each.values if isinstance(each, Operand) else each for each in given]
        arrays = [each for each in values if isinstance(each, np.ndarray)]
        size = sum(array.nbytes for array in arrays)
        if name == "operand_gradient" and options.get("norm"):
            size += 2 * arrays[0].nbytes  # a normalisation's gradient reads its inputs twice
        if name == "each":
            label = arguments[0].__module__.rpartition(".")[2] + "." + arguments[0].__name__
            return Work(label if self.detailed else "Adam and other formulas", 0, size)
        if not name.startswith("conv"):
            return Work(f"{name} {arrays[0].shape}" if self.detailed else name, 0, size)
        if name == "conv_pair":
            (weights, window, _, mixing), y = arguments[2], arrays[0]
        else:
            places = {"conv": (2, 0), "conv_input_gradient": (2, 1)}.get(name, (0, 2))
            (weights, y), window, mixing = (arrays[i] for i in places), arguments[3], np.empty(0)
        channels = weights.shape[2:]
        tiling = plan(Convolution(window, "forward", y.shape[:3], *channels), 1).layout
        products = tiling.grid.size * tiling.sums.terms.array.size // 2 * channels[0] * channels[1]
        products += y[..., 0].size * mixing.size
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
    launches = Chain(our_launches(*CASES[name], kernels)[-1]).launches
    times = collections.defaultdict(list)
    start = time.perf_counter()
    while len(times[launches[0]]) < 4 or time.perf_counter() < start + seconds:
        for launch in launches:
            times[launch].append(common.timed(launch)[1])
    totals = collections.defaultdict(lambda: np.zeros(3))
    for launch in launches:
        label, *work = kernels.work.get(launch, Work("Muon", 0, 0))
        totals[label] += [statistics.median(times[launch]), *work]
    large = np.ones((3, 2**25), np.float32)
    stream = kernels.each(squared_error.gradient, large.shape[1], *large, 1.0)
    bandwidth, peak = large.nbytes / common.best_time(stream, 3), apart(matrix_product_rate)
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seconds", type=float, default=2.0, help="for each case")
    parser.add_argument("--shapes", action="store_true", help="give each shape a row")
    options = parser.parse_args()
    for name in options.cases:
        profile(name, options.seconds, options.shapes)


if __name__ == "__main__":
    main()
