"""The pre-trained U-Net's architecture (`Design`), and its weights as a file (`Weights`).

The network takes (batch, height, width, FEATURES) from `inputs`, and gives a correction of (batch,
height, width, 3) to the first guess at each pixel's colour. `passes` runs it.
"""

from __future__ import annotations

import dataclasses
import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lpdip import checks, nn
from lpdip.methods.pretrained.inputs import FEATURES, VERSION
from lpdip_kernels import Kernels

SHIPPED = Path(__file__).with_name("weights.npz")
FIRST_LAYER = "body.0.weights"
MOST_LEVELS, MOST_WIDTH, MOST_BLOCKS = 5, 512, 16


@dataclass(frozen=True)
class Design:
    """A residual U-Net without biases or normalisation, so that it scales with the exposure.

    Parameters
    ----------
    widths : tuple of int
        The channels of each level. The first level has half the image's size, and each after it
        half as much again.
    down, up : tuple of int
        The residual blocks of each level, before and after the levels below it. A block is a 3×3
        and a 1×1 convolution.

    References
    ----------
    Mohan, Kadkhodaie, Simoncelli and Fernandez-Granda, "Robust and interpretable blind image
    denoising via bias-free convolutional neural networks", ICLR 2020.

    Examples
    --------
    >>> Design(widths=(16, 32), down=(1, 1), up=(1, 0)).multiple
    4
    """

    widths: tuple[int, ...] = (64, 96, 128)
    down: tuple[int, ...] = (3, 3, 2)
    up: tuple[int, ...] = (5, 2, 0)

    def __post_init__(self) -> None:
        for name, least, most in (
            ("widths", 1, MOST_WIDTH),
            ("down", 0, MOST_BLOCKS),
            ("up", 0, MOST_BLOCKS),
        ):
            values = tuple(checks.whole_number(n, name, least) for n in getattr(self, name))
            if not 1 <= len(values) == len(self.widths) <= MOST_LEVELS or max(values) > most:
                raise ValueError(
                    f"{name} must hold a number up to {most} for each of at most {MOST_LEVELS} "
                    f"levels, not {values}"
                )
            object.__setattr__(self, name, values)

    @property
    def multiple(self) -> int:
        """What the sides of an input must be divisible by."""
        return 2 ** len(self.widths)

    @property
    def reach(self) -> int:
        """How many pixels away an input can change an output."""
        blocks = enumerate(zip(self.down, self.up, strict=True))
        return sum((down + up) * 2 ** (level + 1) for level, (down, up) in blocks) + self.multiple

    def network(self, kernels: Kernels, rng: Any = 0, weights: Any = None) -> nn.Network:
        """A network with these `weights`, or else a new one whose correction is near zero."""
        width = self.widths[0]
        body = nn.Sequential(_conv(FEATURES, width, 2, "down"), ResidualLevel(self, 0))
        head = nn.Head(_conv(width, 3, 4, "transposed", gain=0.01), bias=False)
        return nn.Network(body, head, self.multiple, rng, kernels, weights)


class ResidualLevel(nn.Layer):
    """`up(x + enlarge(below(shrink(x))))`, where `x = down(input)`."""

    def __init__(self, design: Design, level: int) -> None:
        width, *deeper = design.widths[level:]
        self.down = nn.Sequential(*(_block(width) for _ in range(design.down[level])))
        self.below = None
        if deeper:
            self.shrink = _conv(width, deeper[0], 2, "down")
            self.below = ResidualLevel(design, level + 1)
            self.enlarge = _conv(deeper[0], width, 2, "transposed", gain=0.5)
        self.up = nn.Sequential(*(_block(width) for _ in range(design.up[level])))

    def bind(self, tape: nn.Tape, x: nn.Tensor) -> nn.Tensor:
        x = self.down.bind(tape, x)
        if self.below:
            x = self.enlarge.bind(tape, self.below.bind(tape, self.shrink.bind(tape, x)), addend=x)
        return self.up.bind(tape, x)


def _conv(inputs: int, outputs: int, size: int, resample: Any, gain: float = 1.0) -> nn.Conv:
    """Weights start uniform in ±`spread`, which at a `gain` of 1 keeps the input's variance."""
    return nn.Conv(inputs, outputs, size, resample, spread=gain * (3 / (inputs * size**2)) ** 0.5)


def _block(width: int) -> nn.Layer:
    first, second = _conv(width, width, 3, "same"), _conv(width, width, 1, "same", gain=0.3)
    return nn.Residual(nn.LeakyReLU(0.1), first, nn.LeakyReLU(0.1), second)


@dataclass(frozen=True, eq=False)
class Weights:
    """A trained network, on the host."""

    design: Design
    arrays: dict[str, np.ndarray]
    description: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None = None) -> Weights:
        """From a file that `train` wrote, or else the shipped ones."""
        path = SHIPPED if path is None else path
        arrays, description = nn.load_weights(path)
        try:
            design, version = Design(**description["design"]), int(description.get("inputs", 1))
            if version == 1:
                arrays = _from_version_1(arrays)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"weights {os.fspath(path)!r} describes no known network") from error
        if version > VERSION:
            raise ValueError(
                f"weights {os.fspath(path)!r} takes inputs of version {version}, "
                "which need a newer lpdip"
            )
        return cls(design, arrays, description)

    @property
    def knows_plain_images(self) -> bool:
        """Whether training showed it grey and colour images, and not mosaics alone."""
        return bool(self.description.get("plain_images"))

    @classmethod
    def of(cls, design: Design, network: nn.Network) -> Weights:
        return cls(design, network.get_weights())

    def network(self, kernels: Kernels) -> nn.Network:
        return self.design.network(kernels, weights=self._float32)

    @functools.cached_property
    def _float32(self) -> dict[str, np.ndarray]:
        """Files hold float16, which takes as long to convert as a small image does to restore."""
        return {name: np.asarray(values, np.float32) for name, values in self.arrays.items()}


def _from_version_1(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Later inputs only follow the old ones, so zero weights for them give the old results."""

    def widened(values: np.ndarray) -> np.ndarray:
        return np.pad(values, ((0, 0), (0, 0), (0, FEATURES - values.shape[2]), (0, 0)))

    first = arrays[FIRST_LAYER]
    arrays = {**arrays, FIRST_LAYER: widened(first)}
    if "momentum" in arrays:  # a checkpoint's, which is flat and starts with that layer's
        of_first, others = np.split(arrays["momentum"], [first.size])
        of_first = widened(of_first.reshape(first.shape))
        arrays["momentum"] = np.concatenate([of_first.ravel(), others])
    return arrays
