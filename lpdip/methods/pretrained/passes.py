"""From readings to colours, and from true colours back to the network's gradients."""

import numpy as np

from lpdip.methods.pretrained import guess, inputs, outputs, shadows
from lpdip.nn import Network
from lpdip.sensor.sites import SITE
from lpdip.smoothing import bind_separable
from lpdip_kernels import Array, Chain, Launch


class Pass:
    """A network between its first guess and its result, bound to arrays of one shape.

    Attributes
    ----------
    sites : array
        The input: (batch, height, width, readings) records, as `lpdip.sensor.sites` has them.
    correlations : array
        Of each image's noise, (batch, 2), as `inputs` describes them.
    rgb : array
        What `forward` writes, (batch, height, width, 3).
    """

    def __init__(
        self, network: Network, shape: tuple[int, int, int], training: bool, readings: int = 1
    ) -> None:
        self.kernels = kernels = network.kernels
        self.plan = plan = network.plan((*shape, inputs.FEATURES), training)
        plan.input.fill(0)
        self.pixels, self.readings = shape[0] * shape[1] * shape[2], readings
        self.sites, self.guess, self.rgb = (
            kernels.xp.zeros((*shape, *record), np.float32)
            for record in ((readings, SITE), (inputs.GUESS,), (3,))
        )
        self.correlations = kernels.xp.ones((shape[0], 2), np.float32)
        self._read = self.sites, self.correlations, readings, shape[1] * shape[2]
        corrected = self.rgb, plan.output, self.guess, *self._read
        self.forward = Chain(
            [
                *self._inputs(*shape),
                plan.forward,
                kernels.each(outputs.corrected, self.pixels, *corrected),
                *([] if training else self._shield(*shape[1:])),
            ]
        )

    def _inputs(self, batch: int, height: int, width: int) -> list[Launch]:
        kernels, pixels, taps = self.kernels, self.pixels, (guess.TAPS, guess.TAPS)
        rows, columns = guess.GUARD + batch * (height + guess.GUARD), width + guess.GUARD
        plane = rows * columns

        def canvas(planes: int) -> Array:
            return kernels.xp.zeros((planes * rows, columns), np.float32)

        evidence, spare = canvas(guess.EVIDENCE), canvas(guess.EVIDENCE)
        shape = self.readings, height, width, plane
        launches = [kernels.each(guess.gather_evidence, pixels, evidence, self.sites, *shape)]
        windows = [canvas(guess.EVIDENCE) for _ in guess.SPACINGS]
        cascade = zip(windows, [evidence, *windows], guess.SPACINGS, strict=False)
        launches += [
            bind_separable(kernels, out, spare, source, taps, None, spacing=spacing)
            for out, source, spacing in cascade
        ]
        # `spare` is free now, and takes the three windows' colours.
        wider, colours = canvas(3), spare.reshape(3, 3, plane)
        for colour, window, pull in reversed([*zip(colours, windows, guess.PULLS, strict=True)]):
            launches.append(
                kernels.each(guess.fit_window, plane, *colour, window, wider, plane, pull)
            )
            wider = colour

        residuals, energy, across, smooth = (canvas(1) for _ in range(4))
        self._energy, self._free = smooth, windows[0].reshape(-1, rows, columns)
        written = self.guess, self.plan.input
        read = self.sites, self.correlations, *colours
        return [
            *launches,
            kernels.each(inputs.own_features, pixels, *written, energy, residuals, *read, *shape),
            bind_separable(kernels, smooth, across, energy, taps, None),
            kernels.each(inputs.context, pixels, *written, smooth, residuals, height, width),
        ]

    def _shield(self, height: int, width: int) -> list[Launch]:
        kernels, (spare, *spread), taps = self.kernels, self._free[:4], (guess.TAPS, guess.TAPS)
        cascade = zip(spread, [self._energy, *spread], shadows.SPACINGS, strict=False)
        read = self.guess, spread[0], spread[-1], self.sites, self.readings, height, width
        return [
            *(
                bind_separable(kernels, out, spare, source, taps, "constant", spacing=spacing)
                for out, source, spacing in cascade
            ),
            kernels.each(shadows.shield, self.pixels, self.rgb, *read),
        ]

    def backward(self, truth: Array, tolerance: Array, retarget: Launch | None = None) -> Launch:
        """The pass after `forward`. `retarget` may change `truth` once the loss is known."""
        kernels, plan, pixels, batch = self.kernels, self.plan, self.pixels, len(self.rgb)
        errors, totals = kernels.xp.empty(pixels, np.float32), kernels.xp.zeros(batch, np.float32)
        compared = self.rgb, truth, self.guess, tolerance
        gradient = plan.output_gradient, plan.output, *compared, totals, *self._read
        return Chain(
            [
                kernels.each(outputs.weighted_error, pixels, errors, *compared),
                kernels.reduce(totals, errors),
                *([retarget] if retarget else []),
                kernels.each(outputs.correction_gradient, pixels, *gradient),
                plan.backward,
            ]
        )
