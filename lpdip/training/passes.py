"""From readings to colours, and from true colours back to the network's gradients."""

from lpdip.nn import Network
from lpdip_kernels import Array, Chain, Kernels, Launch


class Pass:
    """A network between its first guess and its result, bound to arrays of one shape.

    Attributes
    ----------
    sites : array
        The input, (batch, height, width, 6): each reading, its response to red, green and blue,
        its sigma and its gain. The response of a missing reading is zero.
    rgb : array
        What `forward` writes, (batch, height, width, 3).
    """

    def __init__(self, network: Network, shape: tuple[int, int, int], training: bool) -> None:
        from lpdip_kernels.elementwise import guess

        self.kernels = kernels = network.kernels
        self.plan = plan = network.plan((*shape, guess.FEATURES), training)
        batch, height, width = shape
        self.pixels = pixels = batch * height * width
        self.sites, self.guess, self.rgb = (
            kernels.xp.zeros((*shape, channels), "float32")
            for channels in (guess.SITE, guess.GUESS, 3)
        )
        pitch = width + guess.GUARD
        guarded = (guess.GUARD + batch * (height + guess.GUARD)) * pitch
        moments, spare, *windows = (
            kernels.xp.zeros(guarded * guess.MOMENTS, "float32") for _ in range(5)
        )
        residuals, energy, across, smooth = (kernels.xp.zeros(guarded, "float32") for _ in range(4))

        launches = [kernels.each(guess.site_moments, pixels, moments, self.sites, height, width)]
        for spacing, source, out in zip(guess.SPACINGS, [moments, *windows], windows, strict=False):
            launches.append(_blur(kernels, out, spare, source, spacing * guess.MOMENTS, pitch))
        written, sides = (self.guess, plan.input), (height, width)
        launches += [
            kernels.each(
                guess.first_guess, pixels, *written, energy, residuals, self.sites, *windows, *sides
            ),
            _blur(kernels, smooth, across, energy, 1, pitch),
            kernels.each(guess.context, pixels, *written, smooth, residuals, self.sites, *sides),
            plan.forward,
            kernels.each(guess.corrected, pixels, self.rgb, plan.output, self.guess, self.sites),
        ]
        self.forward = Chain(launches)

    def backward(self, truth: Array, tolerance: Array) -> Launch:
        """The pass after `forward`."""
        from lpdip_kernels.elementwise import guess

        kernels, plan, batch = self.kernels, self.plan, len(self.rgb)
        errors, totals = (
            kernels.xp.empty(self.pixels, "float32"),
            kernels.xp.zeros(batch, "float32"),
        )
        compared = self.rgb, truth, self.guess, tolerance
        gradient = plan.output_gradient, plan.output, *compared, self.sites, totals
        launches: list[Launch] = [
            kernels.each(guess.weighted_error, self.pixels, errors, *compared),
            kernels.reduce(totals, errors),
            kernels.each(guess.correction_gradient, self.pixels, *gradient, self.pixels // batch),
            plan.backward,
        ]
        return Chain(launches)


def _blur(
    kernels: Kernels, out: Array, spare: Array, values: Array, step: int, pitch: int
) -> Launch:
    """Seven binomial taps, `step` apart along a row of `pitch` pixels, and likewise down."""
    from lpdip_kernels.elementwise.guess import binomial

    return Chain(
        kernels.each(binomial, source.size - 6 * stride, result[3 * stride :], source, stride)
        for result, source, stride in ((spare, values, step), (out, spare, step * pitch))
    )
