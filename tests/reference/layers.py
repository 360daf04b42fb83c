"""Whole networks in float64 NumPy, as textbooks write them: every image is built and stored."""

import numpy as np

from lpdip import nn
from lpdip.nn.unet import Level
from lpdip_kernels.windows import Window
from tests.reference import network as kernels


class Reference:
    """`network` with its own float64 copy of the parameters, in `values`."""

    def __init__(self, network, frozen=False):
        self.network, self.frozen = network, frozen
        self.nearest_kink = np.inf  # The least size of a LeakyReLU's input, apart from 0.
        self.values = {
            parameter: network.kernels.to_host(parameter.values).astype(float)
            for parameter in (network.named | network.statistics).values()
        }

    def __call__(self, x):
        network, head = self.network, self.network.head
        size = np.array(x.shape[1:3])
        margins = -size % network.multiple
        x = np.pad(x, [(0, 0), (0, margins[0]), (0, margins[1]), (0, 0)])
        out = self.apply(head.conv, self.apply(network.body, x))
        if head.bias:
            out = out + self.values[head.bias]
        height, width = np.ceil(size * out.shape[1:3] / x.shape[1:3]).astype(int)
        return (1 / (1 + np.exp(-out)) if head.sigmoid else out)[:, :height, :width]

    def apply(self, layer, x):
        match layer:
            case nn.Conv():
                return kernels.conv(x, self.values[layer.weights], layer.window)
            case nn.BatchNorm():
                return self._normalise(x, [layer])
            case nn.Bias():
                return x + self.values[layer.bias]
            case nn.LeakyReLU():
                self.nearest_kink = np.abs(x[x != 0]).min(initial=self.nearest_kink)
                return kernels.leaky_relu(x, layer.slope)
            case nn.Upsample():
                return kernels.repeat_pixels(x)
            case nn.Residual():
                return x + self._in_turn(layer.layers, x)
            case nn.Sequential():
                return self._in_turn(layer.layers, x)
            case Level():
                return self._level(layer, x)
        return layer.reference(self, x)

    def _in_turn(self, layers, x):
        for layer in layers:
            x = self.apply(layer, x)
        return x

    def _normalise(self, x, norms):
        gain = np.concatenate([self.values[norm.gain] for norm in norms])
        bias = np.concatenate([self.values[norm.bias] for norm in norms])
        mean, inverse_std = kernels.batch_norm_statistics(x)
        if self.frozen and norms[0].momentum is not None:
            mean = np.concatenate([self.values[norm.running_mean] for norm in norms])
            variance = np.concatenate([self.values[norm.running_variance] for norm in norms])
            inverse_std = (variance + 1e-5) ** -0.5
        return (x - mean) * inverse_std * gain + bias

    def _level(self, level, x):
        """With the upsampled image and the concatenation that `Level` avoids."""
        deep = self._in_turn(filter(None, [level.down, level.below]), x)
        *learned, deep_norm = level.up.layers
        parts = [(self._in_turn(learned or [nn.Upsample()], deep), deep_norm, level.from_deep)]
        if level.skip:
            block, skip_norm = level.skip.layers
            parts.append((self.apply(block, x), skip_norm, level.from_skip))
        images, norms, convs = zip(*parts, strict=True)
        joined = self._normalise(np.concatenate(images, axis=3), norms)
        weights = np.concatenate([self.values[conv.weights] for conv in convs], axis=2)
        return self.apply(level.out, kernels.conv(joined, weights, Window(3, "same", "reflect")))
