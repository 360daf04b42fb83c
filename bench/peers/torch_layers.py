"""Any network of `lpdip.nn`'s layers, and its optimisers, as a PyTorch user would write them."""

import torch
from torch import nn

from lpdip import nn as ours
from lpdip.methods.pretrained.model import ResidualLevel
from lpdip_kernels.contract import QUINTIC, ROUNDS


class Residual(nn.Sequential):
    def forward(self, x):
        return super().forward(x).add_(x)


def _conv(layer, bias=None):
    window, weights = layer.window, torch.tensor(layer.weights.values)
    stride = 2 if window.resample in ("down", "transposed") else 1
    shape = (*weights.shape[2:], window.size, stride, window.padding)
    if window.resample == "transposed":
        conv = nn.ConvTranspose2d(*shape, window.size % 2, bias=bias is not None)
        conv.weight.data.copy_(weights.permute(2, 3, 0, 1))
    else:
        mode = {"zero": "zeros", "reflect": "reflect"}[window.edge]
        conv = nn.Conv2d(*shape, bias=bias is not None, padding_mode=mode)
        conv.weight.data.copy_(weights.permute(3, 2, 0, 1))
    if bias is not None:
        conv.bias.data.copy_(torch.tensor(bias.values))
    return [nn.Upsample(scale_factor=2), conv] if window.resample == "up" else [conv]


def _sequence(layers):
    modules = []
    for before, layer, after in zip([None, *layers], layers, [*layers[1:], None], strict=False):
        match layer:
            case ours.Conv():
                modules += _conv(layer, after.bias if isinstance(after, ours.Bias) else None)
            case ours.Bias() if isinstance(before, ours.Conv):
                pass
            case ours.BatchNorm():
                modules.append(nn.BatchNorm2d(*layer.gain.shape, track_running_stats=False))
            case ours.LeakyReLU():
                modules.append(nn.LeakyReLU(layer.slope, inplace=before is not None))
            case ours.Upsample():
                modules.append(nn.Upsample(scale_factor=2))
            case ours.Residual():
                modules.append(Residual(*_sequence(layer.layers)))
            case ours.Sequential():
                modules += _sequence(layer.layers)
            case ResidualLevel():
                modules += _sequence([layer.down])
                if layer.below:
                    modules.append(Residual(*_sequence([layer.shrink, layer.below, layer.enlarge])))
                modules += _sequence([layer.up])
            case _:
                raise TypeError(f"{layer} has no twin here")
    return modules


def twin(network):
    """A module with the layers and the first weights of `network`."""
    head = _conv(network.head.conv, network.head.bias) + [nn.Sigmoid()] * network.head.sigmoid
    return nn.Sequential(*_sequence([network.body]), *head)


class Muon(torch.optim.Optimizer):
    """In float32. PyTorch's own takes no convolutions, and works in bfloat16, which AVX2 lacks."""

    def __init__(self, parameters, rate, memory=0.9):
        super().__init__(parameters, {})
        self.rate, self.memory = rate, memory

    @torch.no_grad()
    def step(self):
        for weights in self.param_groups[0]["params"]:
            momentum = self.state[weights].setdefault("momentum", torch.zeros_like(weights))
            momentum.mul_(self.memory).add_(weights.grad)
            matrix = weights.grad.add(momentum, alpha=self.memory).flatten(1)
            is_tall = matrix.shape[0] > matrix.shape[1]
            wide = (matrix.T if is_tall else matrix) / (matrix.norm() + 1e-15)
            for _ in range(ROUNDS):
                gram = wide @ wide.T
                factor = torch.addmm(gram, gram, gram, beta=QUINTIC[1], alpha=QUINTIC[2])
                wide = torch.addmm(wide, factor, wide, beta=QUINTIC[0])
            weights.sub_((wide.T if is_tall else wide).reshape(weights.shape), alpha=self.rate)
