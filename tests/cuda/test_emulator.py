"""The emulator finds each kind of fault that it claims to, and passes the kernels without it."""

import numpy as np
import pytest

from lpdip_kernels.cuda.backend import CudaKernels
from lpdip_kernels.cuda.runtime.programs import NULL, Call, CppProgram, struct
from lpdip_kernels.jit import formula
from tests.emulator import EmulatedRuntime, KernelFault
from tests.emulator.arrays import xp
from tests.emulator.cpp import CppKernel

SOURCE = """
struct Sizes { int fault, length; };

extern "C" __global__ void __launch_bounds__(64) reverse(float* out, const float* in, Sizes sizes) {
  __shared__ float fixed[64];
  float* tile = (float*)machine::dynamic_shared();
  int t = threadIdx.x, first = blockIdx.x * 64, fault = sizes.fault;
  if (t < 16) machine::copy_async(tile + 4 * t, in + first + 4 * t + (fault == 1), true);
  machine::commit_copies();
  machine::await_copies(fault == 2);
  if (fault != 3) __syncthreads();
  fixed[t + (fault == 4)] = tile[63 - t + (fault == 5)];
  if (fault != 6) __syncwarp();
  float swapped = fixed[t ^ 1];
  if (fault == 7 && t == 3) return;
  float value = __shfl_xor_sync(~0u, swapped, 1);
  if (fault == 8) value += ((const float4*)(in + 1))->x;
  if (fault == 9 && t < 32) __syncthreads();
  if (fault == 9 && t >= 32) __syncthreads();
  if (fault == 10) value += t / (sizes.length - 128);
  out[fault == 11 ? t : first + t + (fault == 12)] = value;
}
"""
PROGRAM = CppProgram("sample.cu", "reverse")


class SampleRuntime(EmulatedRuntime):
    machine_flags = ()

    def _function(self, program):
        return CppKernel(program, 75, lambda _: SOURCE, self.machine_flags)


def reverse(runtime, fault=0, **changes):
    out, values = xp.empty(128, np.float32), xp.arange(128, dtype=np.float32)
    launch = {"grid": (2,), "threads": 64, "shared_bytes": 256}
    launch["arguments"] = (out, values, struct(fault, 128))
    Call(runtime, PROGRAM, **launch | changes)()
    return out.get()


@pytest.mark.parametrize("flags", [(), ("-DPORTABLE_FIBRES", "-O0")])
def test_a_sound_kernel_runs_in_both_orders(flags):
    runtime = SampleRuntime()
    runtime.machine_flags = flags
    for _ in range(2):
        assert reverse(runtime).tolist() == [*range(63, -1, -1), *range(127, 63, -1)]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (1, "misaligned|out of bounds"),
        (2, "a copy that nobody has waited for"),
        (3, "race: .* shared memory"),
        (4, "out of bounds: index 64"),
        (5, "out of bounds: reads 4 bytes at offset 256 of shared memory"),
        (6, "race: .* shared memory"),
        (7, "only lanes fffffff7"),
        (8, "misaligned"),
        (9, "another barrier"),
        (10, "divides an integer by zero"),
        (11, "race: .* another block writes"),
        (12, "out of bounds: writes 4 bytes at offset 512 of an array"),
    ],
)
def test_a_fault_is_named_with_its_line_in_both_orders(fault, message):
    runtime = SampleRuntime()
    for _ in range(2):
        with pytest.raises(KernelFault, match=rf"({message}).* sample\.cu:\d+"):
            reverse(runtime, fault)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid": (0,)}, "a grid's lengths"),
        ({"grid": (1, 65536)}, "a grid's lengths"),
        ({"grid": [2]}, "a grid is a tuple"),
        ({"outputs": 0}, "writes an array that its launch calls an input"),
        ({"threads": 96}, "from 1 to 64 threads"),
        ({"shared_bytes": 65536}, "at most 65536 bytes"),
        ({"arguments": (NULL, NULL)}, "takes 3 arguments"),
        ({"arguments": (NULL, NULL, struct(0))}, "argument 2 must be V8, not V4"),
        ({"arguments": (np.int32(0), NULL, struct(0, 0))}, "argument 0 must be f4"),
        ({"arguments": (xp.zeros(128), NULL, struct(0, 0))}, "argument 0 must be f4"),
        ({"arguments": (np.zeros(128, "f4"), NULL, struct(0, 0))}, "neither on the device"),
        ({"arguments": (xp.zeros(8, "f4")[::2], NULL, struct(0, 0))}, "not contiguous"),
        ({"arguments": (NULL, NULL, struct(0, 0))}, "out of bounds"),
    ],
)
def test_a_bad_launch_is_refused(changes, message):
    with pytest.raises(KernelFault, match=message):
        reverse(SampleRuntime(), **changes)


@formula
def _shifted_copy(index, out, values, shift):
    out[index] = values[index + shift]


def test_a_formula_is_checked_too():
    kernels, values = CudaKernels(EmulatedRuntime(), False), xp.arange(9.0)
    out = xp.empty(8)
    kernels.each(_shifted_copy, 8, out, values, 1)()
    assert out.tolist() == list(range(1, 9))
    for shift in (-1, 2):
        with pytest.raises(KernelFault, match="out of bounds: reads"):
            kernels.each(_shifted_copy, 8, out, values, shift)()
    with pytest.raises(KernelFault, match="race"):
        kernels.each(_shifted_copy, 8, values, values, 1)()


def test_a_graph_records_its_kernels_and_runs_none():
    kernels, out = CudaKernels(EmulatedRuntime(), False), xp.empty(8)
    graph = kernels.graph([kernels.each(_shifted_copy, 8, out, xp.ones(8), 0)])
    assert np.isnan(out.get()).all()
    graph()
    assert (out.get() == 1).all()


def test_a_missing_dependency_changes_a_graphs_result(monkeypatch):
    kernels, first, second = CudaKernels(EmulatedRuntime(), False), xp.empty(8), xp.empty(8)
    copies = [
        kernels.each(_shifted_copy, 8, *pair, 0) for pair in ((first, xp.ones(8)), (second, first))
    ]
    monkeypatch.setattr("lpdip_kernels.cuda.runtime.driver.prerequisites", lambda calls: [[], []])
    kernels.graph(copies)()
    assert np.isnan(second.get()).all()


@pytest.mark.parametrize(
    "misuse",
    [np.asarray, lambda a: a + np.ones(3), lambda a: np.ones(3) * a, lambda a: a.dot(np.ones(3))],
)
def test_device_arrays_do_not_mix_with_the_hosts(misuse):
    with pytest.raises(TypeError):
        misuse(xp.ones(3))


def test_device_arrays_compute_and_share_memory_as_cupys_do():
    host = np.arange(6.0).reshape(2, 3)
    array = xp.asarray(host)
    array[0, 1][...] = 7
    array[1] += 1
    assert host[0, 1] == 1
    assert xp.asarray(array) is array
    assert isinstance(np.sum(array), xp.ndarray)
    assert float(xp.linalg.norm(array.reshape(-1), 1)) == 24
