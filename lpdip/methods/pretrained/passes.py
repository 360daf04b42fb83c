"""One pass of the pre-trained network, as a chain of kernels that is bound once and run often.

    readings → first guess → inputs → network → output stage → colours
               guess.py      inputs.py  model.py  outputs.py

In training, the gradient of `loss.py` goes back through the output stage and the network.

`canvas` runs a `Pass` to restore a tile, and `step` to train.
"""

from collections.abc import Callable

import numpy as np

from lpdip.methods.pretrained import guess, inputs, outputs
from lpdip.methods.pretrained.loss import bind_loss_gradient
from lpdip.nn import Network
from lpdip.sensor.sites import SITE
from lpdip.smoothing import bind_separable
from lpdip_kernels import Array, Chain, Launch


class Pass:
    """A network between its first guess and its result, for one shape of (batch, height, width).

    `readings` counts those of a pixel: one in a mosaic or a grey image, and three in colour.

    Attributes
    ----------
    sites : array
        The input: (batch, height, width, readings) records, as `lpdip.sensor.sites` has them.
    correlations : array
        Of each image's noise, (batch, 2), as `inputs` describes them.
    forward : Launch
        Restores `sites` into `rgb`.
    rgb : array
        The result, (batch, height, width, 3).
    """

    def __init__(
        self, network: Network, shape: tuple[int, int, int], training: bool, readings: int = 1
    ) -> None:
        self.kernels, self.readings, xp = network.kernels, readings, network.kernels.xp
        batch, self.height, self.width = shape
        self.pixels = batch * self.height * self.width
        self.plan = network.plan((*shape, inputs.FEATURES), training)
        self.plan.input.fill(0)
        self.sites = xp.zeros((*shape, readings, SITE), np.float32)
        self.correlations = xp.ones((batch, 2), np.float32)
        self.guess = xp.zeros((*shape, inputs.GUESS_SIZE), np.float32)
        self.rgb = xp.zeros((*shape, 3), np.float32)

        # Arrays that are blurred are planes with guards, as `guess` describes them.
        self._rows = guess.GUARD + batch * (self.height + guess.GUARD)
        self._plane_size = self._rows * (self.width + guess.GUARD)
        self._blur_scratch = self._planes(guess.MOMENTS)
        colours = self._planes(12)  # The three windows' colours, and the widest one's grey prior.
        output_stage = self._output_stage(outputs.apply_correction, self.rgb)
        self.forward = Chain(
            [*self._first_guess(colours), *self._inputs(colours), self.plan.forward, output_stage]
        )

    def backward(self, truth: Array, tolerance: Array, emphasis: Array) -> Launch:
        """What leaves the loss's gradient in the network, once `forward` has run."""
        kernels, gradient = self.kernels, self.plan.output_gradient
        loss = bind_loss_gradient(
            kernels, gradient, self.rgb, truth, self.guess, tolerance, emphasis
        )
        output_stage = self._output_stage(outputs.correction_gradient, gradient)
        return Chain([loss, output_stage, self.plan.backward])

    def _first_guess(self, colours: Array) -> list[Launch]:
        """Write the colours of the three windows, from the narrowest to the widest."""
        kernels, height, width, size = self.kernels, self.height, self.width, self._plane_size
        moments, sites, readings = self._planes(guess.MOMENTS), self.sites, self.readings
        gather = kernels.each(
            guess.gather_moments, self.pixels, moments, sites, readings, height, width, size
        )
        # Each window's moments are a blur of the narrower one's, and its prior is the wider one's
        # colour. So the blurs run outwards, and the fits inwards.
        blurs, fits, colours = [], [], colours.reshape(4, 3, size)
        for level, spacing in enumerate(guess.SPACINGS):
            window, prior = self._planes(guess.MOMENTS), colours[level + 1]
            (red, green, blue), penalty = colours[level], guess.REGULARISATIONS[level]
            blurs.append(self._blur(window, moments, spacing))
            fits.append(
                kernels.each(guess.fit_window, size, red, green, blue, window, prior, size, penalty)
            )
            moments = window
        return [gather, *blurs, *reversed(fits)]

    def _inputs(self, colours: Array) -> list[Launch]:
        """Write the network's inputs and `self.guess`."""
        pixels, height, width, features = self.pixels, self.height, self.width, self.plan.input
        pixel_energy, energy, residuals = self._planes(1), self._planes(1), self._planes(1)
        of_pixels = self.kernels.each(
            inputs.pixel_features,
            pixels,
            self.guess,
            features,
            pixel_energy,
            residuals,
            self.sites,
            self.correlations,
            colours,
            self.readings,
            height,
            width,
            self._plane_size,
        )
        of_neighbours = self.kernels.each(
            inputs.neighbour_features,
            pixels,
            self.guess,
            features,
            energy,
            residuals,
            height,
            width,
        )
        return [of_pixels, self._blur(energy, pixel_energy), of_neighbours]

    def _output_stage(self, body: Callable[..., None], out: Array) -> Launch:
        """`outputs.apply_correction` and its adjoint take the same arguments."""
        correction, sites, correlations = self.plan.output, self.sites, self.correlations
        readings, area = self.readings, self.height * self.width
        return self.kernels.each(
            body, self.pixels, out, correction, self.guess, sites, correlations, readings, area
        )

    def _planes(self, count: int) -> Array:
        return self.kernels.xp.zeros((count * self._rows, self.width + guess.GUARD), np.float32)

    def _blur(self, out: Array, planes: Array, spacing: int = 1) -> Launch:
        scratch, taps = self._blur_scratch[: len(planes)], (guess.TAPS, guess.TAPS)
        return bind_separable(self.kernels, out, scratch, planes, taps, None, spacing=spacing)
