"""One pass of the pre-trained network, as a chain of kernels that is bound once and run often.

    readings → first guess → inputs → network → output stage → colours
               guess.py      inputs.py  model.py  outputs.py

In training, the gradient of `loss.py` goes back through the output stage and the network.
"""

from collections.abc import Callable

import numpy as np

from lpdip.methods.pretrained import guess, inputs, loss, outputs, shadows
from lpdip.nn import Network
from lpdip.sensor.sites import SITE
from lpdip.smoothing import Edges, bind_separable
from lpdip_kernels import Array, Chain, Launch


class Pass:
    """A network between its first guess and its result, for one shape of (batch, height, width).

    Each pixel has `readings` records: one in a mosaic or a grey image, and three in colour.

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
        self.guess = xp.zeros((*shape, inputs.GUESS), np.float32)
        self.rgb = xp.zeros((*shape, 3), np.float32)

        # Arrays that are blurred are planes with guards, as `guess` describes them.
        self._rows = guess.GUARD + batch * (self.height + guess.GUARD)
        self._plane_size = self._rows * (self.width + guess.GUARD)
        self._blur_scratch = self._planes(guess.MOMENTS)
        narrow, middle, wide, energy = (self._planes(count) for count in (3, 3, 3, 1))
        self.forward = Chain(
            [
                *self._first_guess(narrow, middle, wide),
                *self._inputs(energy, narrow, middle, wide),
                self.plan.forward,
                self._output_stage(outputs.apply_correction, self.rgb),
                *([] if training else self._protect_shadows(energy)),
            ]
        )

    def backward(self, truth: Array, tolerance: Array, emphasis: Array) -> Launch:
        """What leaves the loss's gradient in the network, once `forward` has run."""
        gradient = self.plan.output_gradient
        return Chain(
            [
                loss.bind_loss_gradient(
                    self.kernels, gradient, self.rgb, truth, self.guess, tolerance, emphasis
                ),
                self._output_stage(outputs.correction_gradient, gradient),
                self.plan.backward,
            ]
        )

    def _first_guess(self, narrow: Array, middle: Array, wide: Array) -> list[Launch]:
        """Write the colours of the three windows."""
        each, size, moments = self.kernels.each, self._plane_size, self._planes(guess.MOMENTS)
        launches = [
            each(
                guess.gather_moments,
                self.pixels,
                moments,
                self.sites,
                self.readings,
                self.height,
                self.width,
                size,
            )
        ]
        # Each window's moments are a blur of the narrower one's.
        windows = [moments]
        for spacing in guess.SPACINGS:
            windows.append(self._planes(guess.MOMENTS))
            launches.append(self._blur(windows[-1], windows[-2], spacing))
        # Each window's prior is the wider one's colour, and the widest one's is grey.
        colours = [narrow, middle, wide, self._planes(3)]
        for level in (2, 1, 0):
            red, green, blue = colours[level].reshape(3, size)
            window, prior = windows[level + 1], colours[level + 1]
            penalty = guess.REGULARISATIONS[level]
            launches += [
                each(guess.fit_window, size, red, green, blue, window, prior, size, penalty)
            ]
        return launches

    def _inputs(self, energy: Array, narrow: Array, middle: Array, wide: Array) -> list[Launch]:
        """Write the network's inputs, `self.guess`, and the local mean `energy` of the detail."""
        pixel_energy, residuals = self._planes(1), self._planes(1)
        return [
            self.kernels.each(
                inputs.pixel_features,
                self.pixels,
                self.guess,
                self.plan.input,
                pixel_energy,
                residuals,
                self.sites,
                self.correlations,
                narrow,
                middle,
                wide,
                self.readings,
                self.height,
                self.width,
                self._plane_size,
            ),
            self._blur(energy, pixel_energy),
            self.kernels.each(
                inputs.neighbour_features,
                self.pixels,
                self.guess,
                self.plan.input,
                energy,
                residuals,
                self.height,
                self.width,
            ),
        ]

    def _output_stage(self, body: Callable[..., None], out: Array) -> Launch:
        """`outputs.apply_correction` and its adjoint take the same arguments."""
        return self.kernels.each(
            body,
            self.pixels,
            out,
            self.plan.output,
            self.guess,
            self.sites,
            self.correlations,
            self.readings,
            self.height * self.width,
        )

    def _protect_shadows(self, energy: Array) -> list[Launch]:
        near, far = self._planes(1), self._planes(1)
        return [
            self._blur(near, energy, 2, "constant"),
            self._blur(far, near, 4, "constant"),
            self._blur(far, far, 8, "constant"),
            self.kernels.each(
                shadows.protect_shadow,
                self.pixels,
                self.rgb,
                self.guess,
                near,
                far,
                self.sites,
                self.readings,
                self.height,
                self.width,
            ),
        ]

    def _planes(self, count: int) -> Array:
        return self.kernels.xp.zeros((count * self._rows, self.width + guess.GUARD), np.float32)

    def _blur(self, out: Array, planes: Array, spacing: int = 1, edges: Edges = None) -> Launch:
        scratch, taps = self._blur_scratch[: len(planes)], (guess.TAPS, guess.TAPS)
        return bind_separable(self.kernels, out, scratch, planes, taps, edges, spacing=spacing)
