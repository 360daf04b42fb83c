"""From the same weights and input, do the loss and every gradient agree with PyTorch's?

The reference is PyTorch in float64. Rounding tips a few of the LeakyReLUs' inputs over zero, which
changes gradients far more than the rounding itself, in PyTorch's float32 as in ours. So the strict
check gives the reference our choice of sides. Exits with status 1 if that check fails.
"""

import argparse
from unittest import mock

import numpy as np
import torch

from bench import common
from bench.peers.torch_unet import TorchUNet
from lpdip import nn
from lpdip_kernels import open_kernels

# UNet settings, and the input's batch, height and width.
CASES = {
    "published": ({}, (1, 128, 128)),
    "narrow": ({"width": 32, "skip": 4}, (1, 96, 160)),
    "odd": ({"inputs": 5, "outputs": 2, "width": 19, "skip": 3, "levels": 2}, (3, 28, 44)),
    "transposed": ({"width": 24, "skip": 0, "levels": 3, "upsample": "transposed"}, (2, 40, 56)),
}
LOSS_LIMIT, GRADIENT_LIMIT = 1e-6, 1e-3


def _ours(network, x, target):
    """Our loss, and where each LeakyReLU's input is positive. The gradients stay in `network`."""
    operands, bind = [], nn.LeakyReLU.bind

    def noting(layer, tape, tensor):
        operands.append(tensor.operand)
        return bind(layer, tape, tensor)

    with mock.patch.object(nn.LeakyReLU, "bind", noting):
        residual = network.forward(x) - target
    sides = []
    for operand in operands:
        arrays = operand.values.array, operand.scale, operand.shift
        values, scale, shift = map(network.kernels.to_host, arrays)
        sides.append(_planar(values[..., : len(scale)].astype(float) * scale + shift > 0))
    network.backward(2 * residual / residual.size)
    return np.mean(np.square(residual, dtype=float)), sides


def _planar(images):
    return torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()


def _theirs(settings, network, x, target, dtype, sides=None):
    """PyTorch's loss, its gradients, and ours in the same layout."""
    model = TorchUNet(**settings).load(network).to(dtype)
    waiting = iter(sides or [])

    def on_our_sides(layer, values):
        return torch.where(next(waiting), values, layer.negative_slope * values)

    forward = on_our_sides if sides else torch.nn.LeakyReLU.forward
    with mock.patch.object(torch.nn.LeakyReLU, "forward", forward):
        loss = torch.nn.functional.mse_loss(model(_planar(x).to(dtype)), _planar(target).to(dtype))
    loss.backward()
    _, parameters, ours = zip(*model.counterparts(network, "gradient"), strict=True)
    return loss.item(), [parameter.grad for parameter in parameters], ours


def _worst_error(gradients, exact):
    sizes = np.array([each.norm().item() for each in exact])
    gaps = [(a - b).norm().item() for a, b in zip(gradients, exact, strict=True)]
    # A gradient that is nearly zero in exact arithmetic is judged beside the others.
    return np.max(gaps / np.maximum(sizes, 1e-2 * np.median(sizes)))


def compare(settings, shape, kernels):
    """Relative errors: of our loss, and of the worst gradient in three comparisons."""
    rng = np.random.default_rng(0)
    network = nn.UNet(**settings, rng=rng, device=kernels)
    # At their starting values, gains and biases would hide mistakes.
    for name, parameter in network.named.items():
        if name.endswith(("gain", "bias")):
            parameter.values += kernels.asarray(rng.uniform(-0.3, 0.3, parameter.shape), "float32")
    x = rng.standard_normal((*shape, settings.get("inputs", 32)), np.float32)
    target = rng.random((*shape, settings.get("outputs", 3)), np.float32)

    loss, sides = _ours(network, x, target)
    problem = settings, network, x, target
    exact_loss, exact, ours = _theirs(*problem, torch.float64)
    pairs = [
        (ours, _theirs(*problem, torch.float64, sides)[1]),
        (ours, exact),
        (_theirs(*problem, torch.float32)[1], exact),
    ]
    return [abs(loss / exact_loss - 1), *(_worst_error(*pair) for pair in pairs)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu or cuda[:n], in float32")
    device = parser.parse_args().device
    rows, agreed = [], True
    for name, (settings, shape) in CASES.items():
        with open_kernels(device, float32=True) as kernels:
            errors = compare(settings, shape, kernels)
        agreed &= errors[0] < LOSS_LIMIT and errors[1] < GRADIENT_LIMIT
        rows.append([name, "×".join(map(str, shape)), *(f"{error:.0e}" for error in errors)])
    header = ["Network", "Input", "Loss", "Worst gradient", "With free sides", "PyTorch's float32"]
    print(common.table(header, rows))
    raise SystemExit(0 if agreed else 1)


if __name__ == "__main__":
    main()
