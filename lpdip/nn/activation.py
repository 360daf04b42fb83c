"""Batch normalisation, bias and LeakyReLU.

These layers store no new image. Each returns its input's buffer with a pending *map* (a scale, a
shift and a LeakyReLU, held in an `Operand`), which the next kernel applies as it reads.
"""

import math
from dataclasses import replace
from typing import Any

from lpdip import checks
from lpdip.nn.combine import add, stored
from lpdip.nn.layer import Layer, Parameter
from lpdip.nn.tape import Source, Tape, Tensor
from lpdip_kernels.contract import Array, Norm, Operand


def _mapped(tape: Tape, source: Source, operand: Operand) -> Tensor:
    """The tensor that is `source.tensor` under `operand`'s map. Records the map's backward pass."""
    out = Tensor(source.tensor.shape, operand, source=source)

    def backward() -> None:
        if out.gradient is None:  # A later LeakyReLU has merged this map with its own.
            return
        if source.is_done and source.bias_gradient is not None:
            raise ValueError("a tensor used both with and without LeakyReLU must be `stored` first")
        source.is_done = True
        kernel, arguments = tape.kernels.operand_gradient, (out.gradient, operand)
        options: dict[str, Any] = {
            "norm": source.norm,
            "gain_gradient": source.gain_gradient,
            "bias_gradient": source.bias_gradient,
        }
        if source.is_frozen:
            # Running statistics do not depend on the input. So the first launch is only for the
            # parameters' gradients, and the second gives the input's gradient, with no term for the
            # statistics.
            tape.backward(kernel, tape.buffer(out.shape), *arguments, **options)
            tape.accumulate(source.tensor, kernel, *arguments, spare=out.gradient)
        else:
            options["trains"] = source.bias_gradient is not None
            tape.accumulate(source.tensor, kernel, *arguments, spare=out.gradient, **options)

    tape.on_backward(backward)
    return out


def _check_channels(layer: Layer, parameter: Parameter, x: Tensor) -> None:
    if parameter.shape != x.shape[3:]:
        name = type(layer).__name__
        raise ValueError(f"{name} has {parameter.shape[0]} channels, but its input {x.shape[3]}")


class BatchNorm(Layer):
    """Normalises each channel by its mean and variance, then applies a gain and a bias.

    Parameters
    ----------
    channels : int
    momentum : float, optional
        Keep running statistics, which each training pass moves this fraction of the way to the
        statistics of its batch, and which a pass without training uses. PyTorch has 0.1. By default
        none are kept, and every pass uses the statistics of its batch, as a deep image prior needs.

    References
    ----------
    S. Ioffe and C. Szegedy, "Batch normalization: accelerating deep network training by reducing
    internal covariate shift", ICML 2015.

    Examples
    --------
    >>> from lpdip import nn
    >>> norm = BatchNorm(1, momentum=0.5)
    >>> _ = nn.Network(norm, nn.Head(nn.Conv(1, 1))).forward(np.full((1, 4, 4, 1), 6))
    >>> float(norm.running_mean.values[0])
    3.0
    """

    def __init__(self, channels: int, *, momentum: float | None = None) -> None:
        self.gain = Parameter((checks.whole_number(channels, "channels"),), centre=1.0)
        self.bias = Parameter(self.gain.shape)
        self.momentum = None if momentum is None else checks.real_number(momentum, "momentum")
        if self.momentum is not None:
            if not 0 <= self.momentum <= 1:
                raise ValueError(f"momentum must be between 0 and 1, not {momentum}")
            self.running_mean = Parameter(self.gain.shape, trained=False)
            self.running_variance = Parameter(self.gain.shape, centre=1.0, trained=False)

    def bind(self, tape: Tape, x: Tensor) -> Tensor:
        from lpdip_kernels.elementwise.statistics import recall, track

        _check_channels(self, self.gain, x)
        statistics = (tape.kernels.xp.empty(x.shape[3], "float32") for _ in range(4))
        norm = Norm(self.gain.values, self.bias.values, *statistics)
        is_frozen = self.momentum is not None and tape.frozen
        if is_frozen:
            x = stored(tape, x)
            tape.forward(recall, tape.kernels, norm, *self._running)
        else:
            # The kernel that stores `x` also gathers its statistics. If there is no such kernel, or
            # it already serves another `BatchNorm`, one is added that copies `x`.
            if x.step is None or "norm" in x.step.options:
                x = add(tape, x)
            assert x.step is not None
            x.step.options["norm"] = norm
            if self.momentum is not None:
                pixels = math.prod(x.shape[:3])
                tape.forward(track, tape.kernels, *self._running, norm, pixels, self.momentum)
        source = Source(x, norm, self.gain.gradient, self.bias.gradient, is_frozen)
        return _mapped(tape, source, Operand(x.buffer, norm.scale, norm.shift))

    @property
    def _running(self) -> tuple[Array, Array]:
        return self.running_mean.values, self.running_variance.values


class Bias(Layer):
    """Adds a number to each channel. Before `BatchNorm` it would have no effect."""

    def __init__(self, channels: int) -> None:
        self.bias = Parameter((checks.whole_number(channels, "channels"),))

    def bind(self, tape: Tape, x: Tensor) -> Tensor:
        _check_channels(self, self.bias, x)
        x = stored(tape, x)
        source = Source(x, bias_gradient=self.bias.gradient)
        return _mapped(tape, source, Operand(x.buffer, shift=self.bias.values))


class LeakyReLU(Layer):
    """Multiplies negative values by `slope`."""

    def __init__(self, slope: float = 0.2) -> None:
        self.slope = checks.real_number(slope, "slope")
        if not math.isfinite(self.slope):
            raise ValueError(f"slope must be finite, not {slope}")

    def bind(self, tape: Tape, x: Tensor) -> Tensor:
        # Join the pending map of a `BatchNorm` or `Bias`, if that has no LeakyReLU yet.
        if x.source is None or x.operand.slope != 1:
            x = stored(tape, x)
            return _mapped(tape, Source(x), Operand(x.buffer, slope=self.slope))
        return _mapped(tape, x.source, replace(x.operand, slope=self.slope))
