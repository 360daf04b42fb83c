"""One deep image prior and its training step, bound to a tile."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from lpdip import nn
from lpdip.methods.prior.units import OUTLIER, Units
from lpdip.methods.protocol import Tile
from lpdip_kernels import Array, Chain, Kernels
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
        xp = kernels.xp
        self.units = units = (
            Units.of_sigmoid(tile, kernels)
            if settings.plain
            else Units.centred(tile, kernels, settings.spreads)
        )
        self.settings = settings = settings.settled(tile.readings.size, units.noise_to_signal())
        self.tile = tile
        assert settings.width is not None
        network = nn.UNet(
            inputs=settings.inputs,
            width=settings.width,
            skip=settings.skip,
            levels=settings.levels,
            upsample=settings.upsample,
            sigmoid=settings.plain,
            rng=rng,
            device=kernels,
        )
        self.adam = nn.Adam(network)
        self.plan = plan = network.plan((1, *tile.shape, settings.inputs))
        self.counter = xp.zeros(1, np.int64)
        self.rates, schedule = (kernels.asarray(t, np.float32) for t in _schedules(settings))
        now = xp.zeros(schedule.shape[1], np.float32)
        jitter, share, penalties = now[0:1], now[1:2], now[2:]

        code, (code_seed, jitter_seed) = (
            xp.empty_like(plan.input),
            rng.integers(2**63, size=2).tolist(),
        )
        plan.input[...] = 0
        add_noise(
            kernels, code, plan.input, xp.full(1, CODE_STD, np.float32), code_seed, self.counter
        )()
        readings = units.readings(tile)
        self.target = target = readings.copy()
        self.mean = xp.zeros_like(plan.output)
        weights, strengths = units.weights(kernels)
        weights = (xp.ones_like(weights) if settings.plain else weights) / np.float32(weights.size)
        limit = np.inf if settings.plain else OUTLIER * units.spread / units.unit
        self.losses, self._loss = xp.empty_like(readings), xp.empty(1, np.float32)
        self.state = [network.parameters, self.adam.moments, self.adam.totals, target, self.mean]
        self.state.append(self.counter)

        def forward(std: Array) -> Chain:
            noise = add_noise(kernels, plan.input, code, std, jitter_seed, self.counter)
            return Chain([noise, plan.forward])

        result, gradient = plan.output, plan.output_gradient
        begin = [look_up(kernels, now, schedule, self.counter)]
        begin.append(look_up(kernels, self.adam.rate, self.rates, self.counter))
        learn = [
            misfit(kernels, gradient, self.losses, result, tile.responses, target, weights, limit)
        ]
        if settings.chroma or settings.luma:
            strengths /= np.float32(strengths.size)
            learn.append(
                add_penalty_gradient(kernels, gradient, result, strengths, penalties, settings.p)
            )
        if settings.average:
            learn.append(follow(kernels, self.mean, result, share))
        learn += [plan.backward, self.adam.launch, increment(kernels, self.counter)]
        move = move_target(kernels, target, readings, result, tile.responses, ALPHA, BETA)

        self._without_jitter, jittered = forward(xp.zeros(1, np.float32)), forward(jitter)
        self._sum_losses = kernels.reduce(self._loss, self.losses)
        self.warm_step = kernels.graph([*begin, self._without_jitter, *learn])
        # The target is a slow mean, so the jittered result can stand in for a pass without.
        passes = [jittered, move] if settings.average else [self._without_jitter, move, jittered]
        self.variational_step = kernels.graph([*begin, *passes, *learn])

    def loss(self) -> float:
        """The last step's mean squared error, as a fraction of a flat colour's."""
        self._sum_losses()
        return float(self._loss[0]) * (self.units.unit / self.units.spread) ** 2

    def image(self) -> Array:
        if not self.settings.average:
            self._without_jitter()
        image = self.units.image((self.mean if self.settings.average else self.plan.output)[0])
        return image if self.settings.plain else self.units.with_outliers(image, self.tile)


def _schedules(settings: VDIP) -> tuple[np.ndarray, np.ndarray]:
    """For each step: the learning rate; and the jitter, the mean's share and the two penalties."""
    assert settings.steps is not None and settings.warmup is not None
    step = np.arange(settings.steps)
    left = 1 - step / settings.steps
    rates = settings.rate * np.minimum(1, left / max(settings.cooldown, 1e-9))
    # Early on, the mean keeps to the same fraction of the steps so far.
    share = 1 / (1 + settings.average * step)
    easing = np.where(step < settings.warmup, settings.early, 1)
    columns = settings.jitter, share, settings.chroma * easing, settings.luma * easing
    return rates, np.stack(np.broadcast_arrays(*columns), axis=1)
