"""`lpdip.nn.UNet` as a PyTorch user would write it, for checks and timings beside it.

It takes (batch, channels, height, width), with sides that are multiples of `2**levels`. Like ours,
it has no bias before a normalisation, where one would have no effect.
"""

import numpy as np
import torch
from torch import nn


def _conv(inputs, outputs, size, stride=1):
    mode = "reflect" if size > 1 else "zeros"
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False, padding_mode=mode)


def _norm(channels):
    return nn.BatchNorm2d(channels, track_running_stats=False)


def _block(inputs, outputs, size, stride=1):
    conv = _conv(inputs, outputs, size, stride)
    return nn.Sequential(conv, _norm(outputs), nn.LeakyReLU(0.2, inplace=True))


def _conv_sources(conv, *names):
    yield conv.weight, [f"{name}.weights" for name in names], (3, 2, 0, 1)


def _norm_sources(norm, *names):
    yield norm.weight, [f"{name}.gain" for name in names], (0,)
    yield norm.bias, [f"{name}.bias" for name in names], (0,)


def _block_sources(block, name):
    yield from _conv_sources(block[0], f"{name}.0")
    yield from _norm_sources(block[1], f"{name}.1")


class Level(nn.Module):
    def __init__(self, inputs, width, skip, levels, upsample):
        super().__init__()
        self.skip = _block(inputs, skip, 1) if skip else None
        self.down = nn.Sequential(_block(inputs, width, 3, 2), _block(width, width, 3))
        self.below = Level(width, width, skip, levels - 1, upsample) if levels > 1 else None
        self.up = nn.Upsample(scale_factor=2)
        if upsample == "transposed":
            self.up = nn.ConvTranspose2d(width, width, 4, 2, 1, bias=False)
        self.norm = _norm(skip + width)
        self.out = nn.Sequential(_block(skip + width, width, 3), _block(width, width, 1))

    def forward(self, x):
        deep = self.down(x)
        deep = self.up(self.below(deep) if self.below else deep)
        return self.out(self.norm(torch.cat([self.skip(x), deep], 1) if self.skip else deep))

    def sources(self, name):
        """Each parameter, those of lpdip that it joins, and its order of their axes."""
        learned = isinstance(self.up, nn.ConvTranspose2d)
        norms, convs = [f"{name}.up.{int(learned)}"], [f"{name}.from_deep"]
        if self.skip:
            yield from _block_sources(self.skip, f"{name}.skip.0")
            norms, convs = [f"{name}.skip.1", *norms], [f"{name}.from_skip", *convs]
        for index, block in enumerate(self.down):
            yield from _block_sources(block, f"{name}.down.{index}")
        if self.below:
            yield from self.below.sources(f"{name}.below")
        if learned:
            yield self.up.weight, [f"{name}.up.0.weights"], (2, 3, 0, 1)
        yield from _norm_sources(self.norm, *norms)
        yield from _conv_sources(self.out[0][0], *convs)
        yield from _norm_sources(self.out[0][1], f"{name}.out.0")
        yield from _block_sources(self.out[1], f"{name}.out.2")


class TorchUNet(nn.Module):
    """The arguments are those of `lpdip.nn.UNet`."""

    def __init__(
        self, inputs=32, outputs=3, width=128, skip=128, levels=5, upsample="nearest", sigmoid=True
    ):
        super().__init__()
        self.body = Level(inputs, width, skip, levels, upsample)
        self.head = nn.Conv2d(width, outputs, 1)
        self.squash = nn.Sigmoid() if sigmoid else nn.Identity()

    def forward(self, x):
        return self.squash(self.head(self.body(x)))

    def counterparts(self, network, field="values"):
        """For each parameter: its name in lpdip, itself, and `network`'s `field` in its layout."""
        sources = [
            *self.body.sources("body"),
            *_conv_sources(self.head, "head.conv"),
            (self.head.bias, ["head.bias"], (0,)),
        ]
        assert sorted(name for _, names, _ in sources for name in names) == sorted(network.named)
        for parameter, names, axes in sources:
            pieces = [network.kernels.to_host(getattr(network.named[n], field)) for n in names]
            joined = np.concatenate(pieces, axis=2 if len(axes) > 1 else 0)
            yield names[-1], parameter, torch.from_numpy(joined.transpose(axes))

    @torch.no_grad()
    def load(self, network):
        """Take the weights of an `lpdip.nn.UNet` of the same settings."""
        for _, parameter, values in self.counterparts(network):
            parameter.copy_(values)
        return self
