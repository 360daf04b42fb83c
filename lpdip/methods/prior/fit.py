"""One deep image prior and its training step, bound to a tile."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from lpdip import nn
from lpdip.methods.prior.units import OUTLIER, Units, levelled
from lpdip.methods.protocol import Tile
from lpdip_kernels import Array, Chain, Kernels, Launch
from lpdip_kernels.elementwise.arithmetic import follow, increment, look_up
from lpdip_kernels.elementwise.loss import misfit, move_target
from lpdip_kernels.elementwise.noise import add_noise
from lpdip_kernels.elementwise.penalty import add_penalty_gradient

if TYPE_CHECKING:
    from lpdip.methods.vdip import VDIP

CODE_STD = 0.1
ALPHA, BETA = 0.003, 0.007  # of the paper's equation (3)


class Fit:
    """A network whose result for a fixed random code is to explain a tile's readings.

    A step never waits for the device.
    """

    def __init__(
        self, settings: VDIP, tile: Tile, kernels: Kernels, rng: np.random.Generator
    ) -> None:
        xp, self.kernels, self.tile = kernels.xp, kernels, tile
        self.units = units = (Units.of_sigmoid if settings.plain else Units.centred)(tile, kernels)
        self.settings = settings = settings.settled(tile.readings.size, units.noise_to_signal())
        assert settings.width and settings.steps
        shape = settings.width, settings.skip, settings.levels, settings.upsample
        network = nn.UNet(settings.inputs, 3, *shape, settings.plain, rng, kernels)
        self.adam = nn.Adam(network, settings.rate)
        self.plan = plan = network.plan((1, *tile.shape, settings.inputs))

        readings = units.readings(tile)
        self.target, self.mean = readings.copy(), xp.zeros_like(plan.output)
        self.counter = xp.zeros(1, np.int64)
        self.state = [network.parameters, self.adam.moments, self.adam.totals]
        self.state += [self.target, self.mean, self.counter]

        code = xp.empty_like(plan.input)
        code_seed, jitter_seed = rng.integers(2**63, size=2).tolist()

        def noisy(out: Array, base: Array, std: float | None, seed: int) -> Launch:
            level = kernels.asarray([std], np.float32)
            return add_noise(kernels, out, base, level, seed, self.counter)

        noisy(code, xp.zeros_like(code), CODE_STD, code_seed)()
        self._without_jitter, jittered = (
            Chain([noisy(plan.input, code, std, jitter_seed), plan.forward])
            for std in (0, settings.jitter)
        )
        losses, self._loss = xp.empty_like(readings), xp.empty(1, np.float32)
        self._sum_losses = kernels.reduce(self._loss, losses)
        learn = self._objective(kernels, losses)
        learn += [plan.backward, self.adam.launch]
        if settings.average:
            shares = 1 / (1 + settings.average * np.arange(settings.steps))
            share, schedule = xp.empty(1, np.float32), kernels.asarray(shares, np.float32)
            learn.append(look_up(kernels, share, schedule, self.counter))
            learn.append(follow(kernels, self.mean, plan.output, share))
        learn.append(increment(kernels, self.counter))

        move = move_target(kernels, self.target, readings, plan.output, tile.responses, ALPHA, BETA)
        # The target is a slow mean, so the jittered result can stand in for a pass without.
        passes = (jittered, move) if settings.average else (self._without_jitter, move, jittered)
        self.warm_step = kernels.graph([self._without_jitter, *learn])
        self.variational_step = kernels.graph([*passes, *learn])

    def _objective(self, kernels: Kernels, losses: Array) -> list[Launch]:
        """From the network's result to the gradient in it."""
        settings, units = self.settings, self.units
        result, gradient = self.plan.output, self.plan.output_gradient
        weights, strengths = units.weights(kernels)
        pixels = np.float32(weights.size)
        weights = (kernels.xp.ones_like(weights) if settings.plain else weights) / pixels
        limit = np.inf if settings.plain else OUTLIER * units.spread / units.unit
        data = self.tile.responses, self.target, weights, limit
        launches = [misfit(kernels, gradient, losses, result, *data)]
        if settings.chroma or settings.luma:
            both = kernels.asarray([settings.chroma, settings.luma], np.float32)
            penalty = strengths / pixels, both, settings.p
            launches.append(add_penalty_gradient(kernels, gradient, result, *penalty))
        return launches

    def loss(self) -> float:
        """The last step's mean squared error, as a fraction of a flat colour's."""
        self._sum_losses()
        return float(self._loss[0]) * (self.units.unit / self.units.spread) ** 2

    def image(self) -> Array:
        if not self.settings.average:
            self._without_jitter()
        image = self.units.image((self.mean if self.settings.average else self.plan.output)[0])
        if self.settings.plain:
            return image
        return levelled(self.units.with_outliers(image, self.tile), self.tile, self.kernels)
