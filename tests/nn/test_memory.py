"""Buffers share memory only where no value that is still needed would be lost."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lpdip import nn
from lpdip.nn.memory import Buffer, KernelCall, place
from lpdip_kernels import open_kernels


@given(st.integers(0, 2**32 - 1))
def test_every_step_reads_what_was_written(seed):
    rng, buffers, steps = np.random.default_rng(seed), [], []
    for _ in range(40):
        read = [buffers[i] for i in rng.integers(-min(len(buffers), 6), 0, 2)] if buffers else []
        spare = read[: rng.integers(2)]
        shape = spare[0].shape if spare else (int(rng.integers(1, 300)),)
        buffers.append(Buffer(shape, np.dtype(np.float32)))
        steps.append(KernelCall(None, (buffers[-1], *read), spare=tuple(spare)))
    place(steps, open_kernels("cpu"))
    for step in steps:
        out, *read = step.arguments
        assert all((each.array == buffers.index(each)).all() for each in read)
        assert not any(np.shares_memory(out.array, each.array) for each in read[len(step.spare) :])
        assert out.array.ctypes.data % 64 == 0
        out.array[...] = buffers.index(out)


def test_a_forward_pass_through_residual_blocks_holds_two_images(monkeypatch):
    def blocks():
        return [nn.Residual(nn.Conv(8, 8), nn.LeakyReLU(), nn.Conv(8, 8, 1)) for _ in range(3)]

    halved = nn.Conv(8, 8, 2, "down"), *blocks(), nn.Conv(8, 8, 2, "transposed")
    body = nn.Sequential(nn.Conv(8, 8), *blocks(), nn.Residual(*halved))
    network, sizes = nn.Network(body, nn.Head(nn.Conv(8, 8)), device="cpu"), []
    empty = network.kernels.empty

    def noting(shape, dtype):
        sizes.append(empty(shape, dtype).nbytes)
        return empty(shape, dtype)

    monkeypatch.setattr(network.kernels, "empty", noting)
    plan = network.plan((1, 16, 16, 8), training=False)
    assert sum(sizes) == 4 * plan.input.nbytes  # with the input and the output
