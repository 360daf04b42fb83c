"""The U-Net of Ulyanov, Vedaldi and Lempitsky's deep image prior."""

from collections.abc import Mapping
from functools import partial
from typing import Literal

import numpy as np

from lpdip import checks
from lpdip.nn.activation import BatchNorm, LeakyReLU
from lpdip.nn.conv import Conv
from lpdip.nn.head import Head
from lpdip.nn.layer import Layer, Sequential
from lpdip.nn.network import Network
from lpdip.nn.tape import Tape, Tensor
from lpdip_kernels import Kernels
from lpdip_kernels.windows import Resample

Upsampling = Literal["nearest", "transposed"]


class Level(Layer):
    """One level of the U-Net, with all the levels below it.

    It computes `block1×1(block3×3(batchnorm(concat(skip(x), upsample(deep(x))))))`, where a block
    is a convolution, a `BatchNorm` and a `LeakyReLU`.

    The concatenation is never built: each part is normalised and convolved, and the two results are
    added. The upsampled image is not built either: repeating pixels does not change their
    statistics, so the small image is normalised, and the convolution upsamples as it reads.
    """

    def __init__(
        self,
        inputs: int,
        width: int,
        skip: int,
        levels: int,
        upsample: Upsampling,
        momentum: float | None = None,
    ) -> None:
        norm = partial(BatchNorm, momentum=momentum)

        def block(inputs: int, outputs: int, size: int, resample: Resample = "same") -> Sequential:
            conv = Conv(inputs, outputs, size, resample, "reflect")
            return Sequential(conv, norm(outputs), LeakyReLU(0.2))

        # `from_skip` and `from_deep` are two halves of one 3×3 convolution, so both have the bound
        # on initial weights that the whole would have: 1 / sqrt(fan-in).
        bound = (9 * (width + skip)) ** -0.5
        self.skip = self.from_skip = None
        if skip:
            self.skip = Sequential(block(inputs, skip, 1), norm(skip))
            self.from_skip = Conv(skip, width, 3, "same", "reflect", bound)
        self.down = Sequential(block(inputs, width, 3, "down"), block(width, width, 3))
        deeper = levels - 1
        self.below = Level(width, width, skip, deeper, upsample, momentum) if deeper > 0 else None
        learned = [Conv(width, width, 4, "transposed")] if upsample == "transposed" else []
        self.up = Sequential(*learned, norm(width))
        self.from_deep = Conv(width, width, 3, "same" if learned else "up", "reflect", bound)
        self.out = Sequential(norm(width), LeakyReLU(0.2), block(width, width, 1))

    def bind(self, tape: Tape, x: Tensor) -> Tensor:
        deep = self.down.bind(tape, x)
        deep = self.up.bind(tape, self.below.bind(tape, deep) if self.below else deep)
        joined = self.from_deep.bind(tape, deep)
        if self.skip and self.from_skip:
            joined = self.from_skip.bind(tape, self.skip.bind(tape, x), addend=joined)
        return self.out.bind(tape, joined)


class UNet(Network):
    """The deep image prior's network. The defaults are the published ones.

    Parameters
    ----------
    inputs, outputs : int
        Channels in and out.
    width, skip : int
        Channels of the main path and of each skip connection, which may be 0.
    levels : int
        How often the image is halved. Any image size works.
    upsample : {"nearest", "transposed"}
        Repeat pixels, or learn a 4×4 transposed convolution.
    sigmoid : bool
        Whether results are squashed between 0 and 1.
    rng, device, weights
        As for `Network`.
    momentum : float, optional
        As for `BatchNorm`: keep running statistics, for passes without training.

    References
    ----------
    D. Ulyanov, A. Vedaldi and V. Lempitsky, "Deep image prior", CVPR 2018.

    Examples
    --------
    >>> network = UNet(inputs=1, outputs=1, width=8, skip=4, levels=2, rng=0)
    >>> network.forward(np.ones((2, 9, 13, 1))).shape
    (2, 9, 13, 1)
    """

    def __init__(
        self,
        inputs: int = 32,
        outputs: int = 3,
        width: int = 128,
        skip: int = 128,
        levels: int = 5,
        upsample: Upsampling = "nearest",
        sigmoid: bool = True,
        rng: int | np.random.Generator | None = None,
        device: str | Kernels = "auto",
        weights: Mapping[str, np.ndarray] | None = None,
        *,
        momentum: float | None = None,
    ) -> None:
        width, levels = checks.whole_number(width, "width"), checks.whole_number(levels, "levels")
        skip = checks.whole_number(skip, "skip", least=0)
        if upsample not in ("nearest", "transposed"):
            raise ValueError(f"upsample must be 'nearest' or 'transposed', not {upsample!r}")
        body = Level(inputs, width, skip, levels, upsample, momentum)
        head = Head(Conv(width, outputs, size=1), sigmoid=sigmoid)
        super().__init__(body, head, 2**levels, rng, device, weights)
