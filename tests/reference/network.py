"""The network kernels in float64 NumPy, on unpadded (batch, height, width, channels) arrays."""

from types import SimpleNamespace

import numpy as np

PIXELS = (0, 1, 2)


def selections(window, length):
    """For each weight along one axis, the matrix that picks the pixels which it multiplies."""
    if window.resample == "transposed":
        down = SimpleNamespace(size=window.size, resample="down", edge="zero")
        return [matrix.T for matrix in selections(down, 2 * length)]
    pixels = np.eye(length)
    if window.resample == "up":
        pixels = pixels.repeat(2, axis=0)
    margin = (window.size - 1) // 2
    mode = "reflect" if window.edge == "reflect" else "constant"
    pixels = np.pad(pixels, [(margin, margin), (0, 0)], mode)
    places = len(pixels) - window.size + 1
    stride = 2 if window.resample == "down" else 1
    return [pixels[first : first + places : stride] for first in range(window.size)]


def _taps(window, shape):
    for i, rows in enumerate(selections(window, shape[1])):
        for j, columns in enumerate(selections(window, shape[2])):
            yield (i, j), rows, columns


def _pick(x, rows, columns):
    return columns @ np.tensordot(rows, x, (1, 1)).swapaxes(0, 1)


def conv(x, weights, window):
    return sum(
        _pick(x, rows, columns) @ weights[at] for at, rows, columns in _taps(window, x.shape)
    )


def conv_input_gradient(gradient, weights, window, shape):
    taps = _taps(window, shape)
    return sum(_pick(gradient @ weights[at].T, rows.T, columns.T) for at, rows, columns in taps)


def conv_weight_gradient(x, gradient, window):
    out = np.empty((window.size, window.size, x.shape[-1], gradient.shape[-1]))
    for at, rows, columns in _taps(window, x.shape):
        out[at] = np.tensordot(_pick(x, rows, columns), gradient, (PIXELS, PIXELS))
    return out


def leaky_relu(x, slope):
    return np.where(x > 0, x, slope * x)


def leaky_relu_gradient(gradient, x, slope):
    return np.where(x > 0, gradient, slope * gradient)


def repeat_pixels(x):
    return x.repeat(2, axis=1).repeat(2, axis=2)


def sum_blocks(x):
    return x[:, ::2, ::2] + x[:, ::2, 1::2] + x[:, 1::2, ::2] + x[:, 1::2, 1::2]


def batch_norm_statistics(x):
    return x.mean(PIXELS), 1 / np.sqrt(x.var(PIXELS) + 1e-5)


def batch_norm_gradients(gradient, x, gain):
    """The gradients in the input, the gain and the bias."""
    mean, inverse_std = batch_norm_statistics(x)
    standard = (x - mean) * inverse_std
    centred = gradient - gradient.mean(PIXELS) - standard * (gradient * standard).mean(PIXELS)
    return gain * inverse_std * centred, (gradient * standard).sum(PIXELS), gradient.sum(PIXELS)
