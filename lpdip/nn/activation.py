"""Batch normalisation, bias and LeakyReLU: maps that the next kernel applies as it reads."""

import math
from dataclasses import replace

from lpdip import checks
from lpdip.nn.combine import add, stored
from lpdip.nn.layer import Layer, Parameter
from lpdip.nn.tape import Source, Tape, Tensor
from lpdip_kernels.contract import Norm, Operand


def _mapped(tape: Tape, source: Source, operand: Operand) -> Tensor:
    out = Tensor(source.tensor.shape, operand, source=source)

    def backward() -> None:
        if out.gradient is None:  # a LeakyReLU has taken this map into its own
            return
        if source.is_done and source.bias_gradient is not None:
            raise ValueError("a tensor used both with and without LeakyReLU must be `stored` first")
        source.is_done = True
        tape.accumulate(
            source.tensor,
            tape.kernels.operand_gradient,
            out.gradient,
            operand,
            spare=out.gradient,
            norm=source.norm,
            gain_gradient=source.gain_gradient,
            bias_gradient=source.bias_gradient,
        )

    tape.on_backward(backward)
    return out


def _check_channels(layer: Layer, parameter: Parameter, x: Tensor) -> None:
    if parameter.shape != x.shape[3:]:
        name = type(layer).__name__
        raise ValueError(f"{name} has {parameter.shape[0]} channels, but its input {x.shape[3]}")


class BatchNorm(Layer):
    """Normalises each channel by the statistics of the batch at hand, always."""

    def __init__(self, channels: int) -> None:
        self.gain = Parameter((checks.whole_number(channels, "channels"),), centre=1.0)
        self.bias = Parameter(self.gain.shape)

    def bind(self, tape: Tape, x: Tensor) -> Tensor:
        _check_channels(self, self.gain, x)
        if x.step is None or "norm" in x.step.options:
            x = add(tape, x)
        assert x.step is not None
        statistics = (tape.kernels.xp.empty(x.shape[3], "float32") for _ in range(4))
        norm = x.step.options["norm"] = Norm(self.gain.values, self.bias.values, *statistics)
        source = Source(x, norm, self.gain.gradient, self.bias.gradient)
        return _mapped(tape, source, Operand(x.buffer, norm.scale, norm.shift))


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
        if x.source is None or x.operand.slope != 1:
            x = stored(tape, x)
            return _mapped(tape, Source(x), Operand(x.buffer, slope=self.slope))
        return _mapped(tape, x.source, replace(x.operand, slope=self.slope))
