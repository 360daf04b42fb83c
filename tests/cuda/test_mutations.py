"""The contract's checks fail if any barrier is removed, or any index corrupted, in any kernel.

Each file is built once with all of its mutations, and a variable chooses the one in force.
"""

import collections
import ctypes
import functools
import itertools
import re

import numpy as np
import pytest

from lpdip_kernels.cuda.backend import CudaKernels
from lpdip_kernels.windows import Window
from tests.emulator import EmulatedRuntime, KernelFault
from tests.emulator.cpp import SOURCES, CppKernel, read_source
from tests.emulator.formulas import EACH, FormulaKernel
from tests.kernels import test_conv as conv
from tests.kernels import test_each_and_reduce as flat
from tests.kernels import test_pointwise as pointwise

FILES = sorted(name for name in SOURCES if name != "primitives.cuh")

# What is sought, and what replaces it. ON is true for the one mutation in force.
MUTATIONS = {
    "barrier": (
        r"\b(?:__syncthreads|__syncwarp|wait_for_copies|publish_to_warpgroups|warpgroup_wait)\(\)",
        "(ON ? void() : {})",
    ),
    "position": (r"\b(?:threadIdx|blockIdx)\.[xyz]", "({} >> ON)"),
    "subscript": (r"(?<=[\w\])]\[)[^\[\]]*\b[a-z][^\[\]]*(?=\])", "({}) + ON"),
}
MODES = [(80, False), (90, False), (80, True)]  # the architecture, and whether in float32
PRELUDE = """
extern "C" { [[gnu::visibility("default")]] int mutant = -1; }
"""

Mutant = collections.namedtuple("Mutant", "file line kind")


@functools.cache
def _mutated():
    """The text of each file with every mutation in it, and a list of those."""
    sources, mutants = {"primitives.cuh": PRELUDE + read_source("primitives.cuh")}, []

    def mutate(file, line, kind, found):
        mutants.append(Mutant(file, line, kind))
        switch = f"(mutant == {len(mutants) - 1})"
        return MUTATIONS[kind][1].replace("ON", switch).format(found[0])

    for file in FILES:
        lines = [line.partition("//")[0] for line in read_source(file).splitlines()]
        for row, (kind, (pattern, _)) in itertools.product(range(len(lines)), MUTATIONS.items()):
            if not re.search(r"\bpin\(", lines[row]):  # a hint to the compiler, with no effect here
                replace = functools.partial(mutate, file, row + 1, kind)
                lines[row] = re.sub(pattern, replace, lines[row])
        sources[file] = "\n".join(lines)
    return sources, mutants


@functools.cache
def _kernel(program, architecture):
    return CppKernel(program, architecture, _mutated()[0].get)


class Mutable(EmulatedRuntime):
    def __init__(self, architecture, mutant=-1):
        super().__init__(architecture)
        self.mutant, self.files = mutant, set()

    def _function(self, program):
        kernel = _kernel(program, self.architecture)
        ctypes.c_int.in_dll(kernel.library, "mutant").value = self.mutant
        self.files |= kernel.files
        return kernel


def _example(test, *arguments):
    return lambda kernels: test.hypothesis.inner_test(kernels, *arguments)


def _checks():
    """Examples of the contract's tests, each a function of the kernels. Cheap ones come first."""
    yield _example(flat.test_reduce, np.float32, "sum", 3, 9000, 0)
    for shape in ((1, 9, 11, 20), pointwise.MANY_CHANNELS, pointwise.MANY_PIXELS):
        yield _example(pointwise.test_load, shape, (1, 1), True, 0)
        yield _example(pointwise.test_combine, "sum", shape, "full", "out", True, 0)
        yield _example(pointwise.test_operand_gradient_through_a_norm, shape, 0.2, "gradient", 0)
    yield lambda kernels: conv.test_a_last_layer_writes_float32(kernels, Window(1))
    yield _example(conv.test_weight_gradient, Window(1), conv.MANY_TILES, "full", 0)
    for resample, size in [
        ("same", conv.BATCH),
        ("down", conv.MANY_TILES),
        ("up", conv.MANY_TILES),
        ("same", conv.MANY_CHANNELS),
    ]:
        window = Window(3, resample, "reflect")
        yield _example(conv.test_conv, window, size, "full", "out", True, 0)
        yield _example(conv.test_input_gradient, window, size, "apart", 0)
        yield _example(conv.test_weight_gradient, window, size, "full", 0)


@functools.cache
def _checks_by_file():
    """Run every check with no mutation in force, and see which files each one uses."""
    checks = collections.defaultdict(list)
    for architecture, float32 in MODES:
        for check in _checks():
            gpu = Mutable(architecture)
            check(CudaKernels(gpu, float32))
            for file in gpu.files:
                checks[file].append((check, architecture, float32))
    return checks


def _is_caught(number, checks):
    for index, (check, architecture, float32) in enumerate(checks):
        try:
            with np.errstate(all="ignore"):
                check(CudaKernels(Mutable(architecture, number), float32))
        except (AssertionError, KernelFault):
            checks.insert(0, checks.pop(index))  # it is likely to catch the next one too
            return True
    return False


def test_every_mutant_of_the_cpp_kernels_is_caught():
    mutants, checks = _mutated()[1], _checks_by_file()
    assert {mutant.kind for mutant in mutants} == set(MUTATIONS)
    survivors = [m for number, m in enumerate(mutants) if not _is_caught(number, checks[m.file])]
    assert not survivors, "\n".join(map(str, survivors))


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("index < count", "index <= count"),
        (".threadIdx.x", ".threadIdx.x // 2"),
        ("blockDim", "gridDim"),
    ],
)
def test_a_corrupt_index_of_a_formula_is_caught(right, wrong):
    source = EACH.read_text(encoding="utf-8")
    assert right in source
    gpu = EmulatedRuntime()
    gpu._function = lambda program: FormulaKernel(program, source.replace(right, wrong))
    with pytest.raises((AssertionError, KernelFault)):
        _example(flat.test_each_calls_every_index_once_and_no_other, 300, 1)(CudaKernels(gpu))
