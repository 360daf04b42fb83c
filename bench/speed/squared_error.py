"""The loss of the timed steps. It is apart because a formula imports Numba, as PyTorch need not."""

from lpdip_kernels.jit import formula


@formula
def gradient(i, out, result, target, factor):
    out[i] = factor * (result[i] - target[i])
