"""The data step that turns the TV_p denoiser's iteration into a demosaicer's."""

from typing import Any

from lpdip_kernels.contract import Array, Kernels, Launch
from lpdip_kernels.formulas import HALF
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import put
from lpdip_kernels.tv_contract import Refit, TVBatch


@formula
def _refit(
    i: int, targets: Any, u: Any, dual: Any, sites: Any, weights: Any, n: int, width: int
) -> None:
    # The last pixel's φ is zero, and stands for those before the first.
    above, before = i - width if i >= width else n - 1, i - 1 if i else n - 1
    response = sites[i], sites[n + i], sites[2 * n + i]
    colour, residual = response, -sites[3 * n + i]
    for k in range(3):
        down, right = 2 * k * n, (2 * k + 1) * n
        flow = dual[down + i] - dual[down + above] + dual[right + i] - dual[right + before]
        colour = put(colour, k, u[k * n + i])
        residual += response[k] * (colour[k] + HALF * weights[2 * k] * flow)
    residual *= sites[4 * n + i]
    for k in range(3):
        targets[k * n + i] = colour[k] - response[k] * residual


def mosaic_refit(kernels: Kernels, batch: TVBatch, sites: Array) -> Refit:
    """The `refit` for three channels that one reading a pixel ties together.

    `sites` is (5, height, width): a response `a` to each channel, a reading `y` and a factor `k`.
    The targets become `u − a k (⟨a, z⟩ − y)`, where `z = u + div(c φ) / 2`. A channel's
    weight c is the same on both axes.
    """
    n, width = sites[0].size, sites.shape[2]

    def bind(u: Array, dual: Array) -> Launch:
        return kernels.each(_refit, n, batch.targets, u, dual, sites, batch.weights, n, width)

    return bind
