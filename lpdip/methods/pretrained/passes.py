"""From readings to colours, and from true colours back to the network's gradients."""

import numpy as np

from lpdip.methods.pretrained import inputs, outputs
from lpdip.nn import Network
from lpdip.sensor.sites import SITE
from lpdip.smoothing import bind_separable
from lpdip_kernels import Array, Chain, Launch


class Pass:
    """A network between its first guess and its result, bound to arrays of one shape.

    Attributes
    ----------
    sites : array
        The input: (batch, height, width) records, as `lpdip.sensor.sites` describes them.
    rgb : array
        What `forward` writes, (batch, height, width, 3).
    """

    def __init__(self, network: Network, shape: tuple[int, int, int], training: bool) -> None:
        self.kernels = kernels = network.kernels
        self.plan = plan = network.plan((*shape, inputs.FEATURES), training)
        self.pixels = shape[0] * shape[1] * shape[2]
        self.sites, self.guess, self.rgb = (
            kernels.xp.zeros((*shape, channels), np.float32) for channels in (SITE, inputs.GUESS, 3)
        )
        corrected = self.rgb, plan.output, self.guess, self.sites
        self.forward = Chain(
            [
                *self._inputs(*shape),
                plan.forward,
                kernels.each(outputs.corrected, self.pixels, *corrected),
            ]
        )

    def _inputs(self, batch: int, height: int, width: int) -> list[Launch]:
        kernels, pixels, sides = self.kernels, self.pixels, (height, width)
        canvas = inputs.GUARD + batch * (height + inputs.GUARD), width + inputs.GUARD
        moments, spare, *windows = (
            kernels.xp.zeros((*canvas, inputs.MOMENTS), np.float32) for _ in range(5)
        )
        residuals, energy, across, smooth = (kernels.xp.zeros(canvas, np.float32) for _ in range(4))
        taps, written = (inputs.TAPS, inputs.TAPS), (self.guess, self.plan.input)
        cascade = zip(windows, [moments, *windows], inputs.SPACINGS, strict=False)
        guessed = *written, energy, residuals, self.sites, *windows
        return [
            kernels.each(inputs.site_moments, pixels, moments, self.sites, *sides),
            *(
                bind_separable(kernels, out, spare, source, taps, None, spacing=spacing)
                for out, source, spacing in cascade
            ),
            kernels.each(inputs.first_guess, pixels, *guessed, *sides),
            bind_separable(kernels, smooth, across, energy, taps, None),
            kernels.each(inputs.context, pixels, *written, smooth, residuals, self.sites, *sides),
        ]

    def backward(self, truth: Array, tolerance: Array) -> Launch:
        """The pass after `forward`."""
        kernels, plan, pixels, batch = self.kernels, self.plan, self.pixels, len(self.rgb)
        errors, totals = kernels.xp.empty(pixels, np.float32), kernels.xp.zeros(batch, np.float32)
        compared = self.rgb, truth, self.guess, tolerance
        gradient = plan.output_gradient, plan.output, *compared, self.sites, totals
        return Chain(
            [
                kernels.each(outputs.weighted_error, pixels, errors, *compared),
                kernels.reduce(totals, errors),
                kernels.each(outputs.correction_gradient, pixels, *gradient, pixels // batch),
                plan.backward,
            ]
        )
