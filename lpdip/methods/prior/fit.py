"""Fitting a deep image prior to one tile: the network, and the kernels of one optimisation step.

A step runs the U-Net on its fixed random input (the *code*), applies the operator, takes the
gradient of the loss and the penalties, updates the weights by Adam, and averages the output. After
the warm-up, a variational step also adds noise (*jitter*) to the code and moves the target.

The kernels are bound to their arrays once, as `Launch`es, and `loop.run` repeats them.
"""

import numpy as np

from lpdip import nn
from lpdip.methods.prior.loss import bind_misfit
from lpdip.methods.prior.recipe import Recipe
from lpdip.methods.prior.statistics import TileStats
from lpdip.methods.prior.target import MovingTarget
from lpdip.operators import Identity
from lpdip_kernels import Array, Chain, Launch
from lpdip_kernels.elementwise.arithmetic import follow, increment, look_up
from lpdip_kernels.elementwise.noise import add_noise

CODE_STD = 0.1  # The standard deviation of the network's fixed random input, the code.

# A rare draw of the jitter throws one result far off, with a hundred times the usual gradient.
# Adam clips that, and its short memory forgets the rest.
BETAS = 0.9, 0.95
CLIP = 4.0  # In running RMS gradients.
RAMP = 0.0015  # The rate climbs by this much a step, since full first steps can kill the network.


class NetworkFit:
    """A network whose result for a fixed random code is to explain a tile's readings.

    A step never waits for the device, unless a user's own operator does.

    Attributes
    ----------
    state : list of arrays
        All that a step changes, and that a later one reads.
    rates : array
        Adam's rate at each step.
    steps, warmup : int
        In all, and before the target starts to move, which may be never.
    """

    def __init__(self, recipe: Recipe, statistics: TileStats, rng: np.random.Generator) -> None:
        self.recipe, self.statistics, self.tile = recipe, statistics, statistics.tile
        self.kernels = kernels = self.tile.kernels
        self.units = recipe.units(statistics)
        self.counter = kernels.xp.zeros(1, np.int64)
        self.state = [self.counter]
        self._bind_network(rng)

        self.readings = self.units.readings(self.tile)
        self.target, self.predicted = self.readings.copy(), kernels.xp.empty_like(self.readings)
        self._read = self.tile.operator.bind_forward(kernels, self.predicted, self.result)
        self.mean = kernels.xp.zeros_like(self.result) if recipe.average else self.result
        self.state += [self.target, self.mean]

        learn = [*self._bind_loss_gradient(), *self._bind_optimiser(), *self._bind_average()]
        learn.append(increment(kernels, self.counter))
        self.steps = self.warmup = recipe.steps
        self._warm_step = kernels.graph([self._without_jitter, self._read, *learn])
        if recipe.target:
            self.warmup = min(recipe.target.warmup, recipe.steps)
            self._variational_step = kernels.graph([*self._bind_jitter(recipe.target), *learn])

    def _bind_network(self, rng: np.random.Generator) -> None:
        kernels, xp, architecture = self.kernels, self.kernels.xp, self.recipe.architecture
        (height, width, channels), sigmoid = self.tile.image_shape, self.units.sigmoid
        inputs, features, skip, _, upsample = architecture
        levels = architecture.usable_levels(height, width)
        self.network = nn.UNet(
            inputs, channels, features, skip, levels, upsample, sigmoid, rng, kernels
        )
        self.plan = plan = self.network.plan((1, height, width, inputs))
        self.result, self.code = plan.output[0], xp.empty_like(plan.input)
        seed, self._seed = rng.integers(2**63, size=2).tolist()
        std = kernels.asarray([CODE_STD], np.float32)
        add_noise(kernels, self.code, xp.zeros_like(self.code), std, seed, self.counter)()
        load = Identity().bind_forward(kernels, plan.input, self.code)
        self._without_jitter = Chain([load, plan.forward])

    def _bind_loss_gradient(self) -> list[Launch]:
        """From the result and its readings to the gradient in the result."""
        kernels, statistics, loss = self.kernels, self.statistics, self.recipe.loss
        assert self.plan.output_gradient is not None
        penalties = self.recipe.penalties
        gradient, unit = self.plan.output_gradient[0], self.units.unit
        slopes, losses = (kernels.xp.empty_like(self.readings) for _ in range(2))
        self._loss = kernels.xp.empty(1, np.float32)
        self._sum_losses = kernels.reduce(self._loss, losses)
        weights, limit = loss.weights(statistics), loss.limit * statistics.deviation / unit
        return [
            bind_misfit(kernels, slopes, losses, self.predicted, self.target, weights, limit),
            self.tile.operator.bind_adjoint(kernels, gradient, slopes),
            *(x.bind(statistics, unit, gradient, self.result, self.mean) for x in penalties),
        ]

    def _bind_optimiser(self) -> list[Launch]:
        """From that gradient to the next parameters."""
        adam = nn.Adam(self.network, self.recipe.rate, BETAS, clip=CLIP)
        rates = np.minimum(RAMP * np.arange(1, self.recipe.steps + 1), self.recipe.rate)
        self.rates = self.kernels.asarray(rates, np.float32)
        self.state += [self.network.parameters, adam.moments, adam.totals]
        set_rate = look_up(self.kernels, adam.rate, self.rates, self.counter)
        return [self.plan.backward, set_rate, adam.launch]

    def _bind_average(self) -> list[Launch]:
        if not self.recipe.average:
            return []
        weights = 1 / (1 + self.recipe.average * np.arange(self.recipe.steps))
        weight, set_weight = self._scheduled(self.kernels.asarray(weights, np.float32))
        return [set_weight, follow(self.kernels, self.mean, self.result, weight)]

    def _bind_jitter(self, rule: MovingTarget) -> list[Launch]:
        """Move the target, and get the result for a jittered code, and its readings."""
        self._jitters = self.kernels.asarray(rule.jitters(self.steps, self.warmup), np.float32)
        std, set_std = self._scheduled(self._jitters)
        jitter = add_noise(self.kernels, self.plan.input, self.code, std, self._seed, self.counter)
        jittered = Chain([set_std, jitter, self.plan.forward, self._read])
        move = rule.bind(self.kernels, self.target, self.readings, self.predicted)
        if rule.second_pass:
            return [self._without_jitter, self._read, move, jittered]
        return [jittered, move]

    def _scheduled(self, table: Array) -> tuple[Array, Launch]:
        """An array of one number, and the launch that sets it to the current step's value."""
        now = self.kernels.xp.empty(1, np.float32)
        return now, look_up(self.kernels, now, table, self.counter)

    def step(self, index: int) -> None:
        """Take the step after `index` earlier ones."""
        (self._warm_step if index < self.warmup else self._variational_step)()

    def end_warmup(self, done: int) -> None:
        """The fit explains the readings as well as their noise allows, after `done` steps.

        More of them would learn that noise, and so would a target that is slow to leave it.
        """
        self.warmup = done
        if (rule := self.recipe.target) is None:
            self.steps = done
        else:
            self._jitters[...] = self.kernels.asarray(rule.jitters(self.steps, done), np.float32)
            self.target[...] = rule.settled(self.readings, self.predicted, self.tile)

    def loss(self) -> float:
        """The last step's loss, without its penalties, as a fraction of a flat colour's."""
        self._sum_losses()
        statistics = self.statistics
        flat = (statistics.contrast / self.units.unit) ** 2 * max(statistics.count, 1)
        return float(self._loss[0]) * statistics.pixels / flat

    def image(self) -> Array:
        if not self.recipe.average:
            self._without_jitter()
        return self.units.image(self.mean)
