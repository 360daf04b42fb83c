"""A network in training: its settings, its schedule and its state."""

import dataclasses
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lpdip import checks, nn
from lpdip.methods.pretrained.inputs import VERSION
from lpdip.methods.pretrained.model import Design, Weights
from lpdip.methods.pretrained.step import TrainingStep
from lpdip.sensor import CFA
from lpdip.sensor.sites import site_table
from lpdip.synthesis import subjects
from lpdip.synthesis.atlas import Atlas
from lpdip.synthesis.drawings import drawing
from lpdip.synthesis.plain import PlainImages
from lpdip.synthesis.scenes import Scenes
from lpdip.synthesis.sensors import Sensors, general_arrays
from lpdip_kernels import Kernels

STEPS, BATCH, PATCH = 10_000, 16, 64  # These are the defaults of `train`.
MOMENTUM = 0.9
WEIGHT_DECAY = 0.03  # Weights from a start have none, since it would only make them forget.
MOSAICS = 1 / 3  # This fraction of a batch is mosaics, and the rest plain images.
WARM_UP = 0.01  # The learning rate rises over this fraction of the run,
COOL_DOWN = 0.8  # and falls to zero over this one.
STEPS_A_DRAW = 32  # The host draws the recipes of so many steps at once.
DRAWINGS_A_PHOTOGRAPH = 2
PHOTOGRAPHS_A_SUBJECT = 12  # One sky or field of cells is simulated for so many photographs.
SUBJECT_SIDE = 512  # pixels


@dataclass(frozen=True)
class RunSettings:
    """The arguments of `train` that shape a run. One of `steps` and `minutes` is None."""

    steps: int | None
    minutes: float | None
    batch: int
    patch: int
    rate: float

    @classmethod
    def checked(
        cls, steps: Any, minutes: Any, batch: Any, patch: Any, rate: Any, design: Design
    ) -> "RunSettings":
        if minutes is None:
            steps = checks.whole_number(STEPS if steps is None else steps, "steps")
        elif steps is None:
            minutes = checks.positive_number(minutes, "minutes")
        else:
            raise ValueError("give steps or minutes, not both")
        batch = checks.whole_number(BATCH if batch is None else batch, "batch")
        patch = checks.whole_number(PATCH if patch is None else patch, "patch", least=16)
        if patch % design.multiple:
            raise ValueError(f"patch must be a multiple of {design.multiple}, not {patch}")
        return cls(steps, minutes, batch, patch, checks.positive_number(rate, "rate"))


class Run:
    """A network in training. Each step depends only on the seed, its number and the state."""

    def __init__(
        self,
        kernels: Kernels,
        design: Design,
        settings: RunSettings,
        photographs: Sequence[np.ndarray],
        white: float,
        array: CFA | None,
        seed: int,
        plain_images: bool,
        start: Weights | None,
        is_anchored: bool = False,
    ) -> None:
        self.kernels, self.design, self.settings, self.seed = kernels, design, settings, seed
        self.step, self.seconds = 0, 0.0
        _require_memory(kernels, design, settings, photographs)
        rng = np.random.default_rng(seed)
        arrays, fractions = ([array], [1.0]) if array else general_arrays(rng)
        mosaics = math.ceil(MOSAICS * settings.batch)
        self.plain = PlainImages(mosaics, settings.batch, rng) if plain_images else None
        if self.plain:
            photographs = [*photographs, *_skies_and_cells(photographs, white, rng)]
        count = DRAWINGS_A_PHOTOGRAPH * len(photographs)
        drawings = [(white * drawing(rng)).astype(photographs[0].dtype) for _ in range(count)]
        photographs = [*photographs, *drawings]
        self.scenes = Scenes(photographs, white, Sensors(arrays, fractions), settings.patch, count)
        self.network = start.network(kernels) if start else design.network(kernels, rng)
        self.muon = nn.Muon(self.network, settings.rate, MOMENTUM, 0 if start else WEIGHT_DECAY)
        self.batch = TrainingStep(
            self.network,
            photographs=Atlas(kernels, photographs, photographs[0].dtype.type),
            arrays=Atlas(kernels, [site_table(cfa, 1, 1) for cfa in arrays], np.float32),
            batch=settings.batch,
            side=settings.patch,
            seed=seed,
            readings=3 if self.plain else 1,
            grains=Atlas(kernels, self.plain.grains, np.float32) if self.plain else None,
            anchor=(start.network(kernels), mosaics) if start and is_anchored else None,
        )
        self._learn = kernels.graph([self.batch.launch])
        self._draw, self._recipes = -1, None
        self._clock: float | None = None

    @property
    def done(self) -> float:
        """The fraction of the run that lies behind."""
        steps, minutes = self.settings.steps, self.settings.minutes
        return min(1, self.step / steps if steps else self.seconds / (60 * (minutes or 0)))

    def advance(self) -> None:
        draw, place = divmod(self.step, STEPS_A_DRAW)
        if draw != self._draw:
            rng = np.random.default_rng([self.seed, draw])
            recipes = self.scenes.varied(STEPS_A_DRAW * self.settings.batch, rng, self.plain)
            self._draw, self._recipes = draw, self.batch.upload(recipes)
        assert self._recipes is not None
        self.batch.recipes[...] = self._recipes[place]
        factor = min(1, 0.05 + self.done / WARM_UP, (1 - self.done) / COOL_DOWN)
        self.muon.rate.fill(self.settings.rate * factor)
        self._learn()
        self.muon.step()
        self.step += 1
        # The clock starts after the first step, which compiles the kernels.
        now = time.perf_counter()
        self.seconds, self._clock = self.seconds + now - (self._clock or now), now

    def weights(self) -> dict[str, np.ndarray]:
        arrays = self.network.get_weights()
        if not all(abs(values).max() < np.finfo(np.float16).max for values in arrays.values()):
            raise ValueError(f"training diverged by step {self.step}: lower the rate")
        return arrays

    def description(self, job: dict[str, Any]) -> dict[str, Any]:
        progress = {"seed": self.seed, "steps": self.step, "seconds": self.seconds}
        known = {"inputs": VERSION, "plain_images": self.plain is not None}
        return {"design": dataclasses.asdict(self.design), **known, "job": job, **progress}

    def save(self, checkpoint: Path, job: dict[str, Any]) -> None:
        arrays = {**self.weights(), "momentum": self.kernels.to_host(self.muon.momentum)}
        nn.save_weights(checkpoint, arrays, self.description(job))

    def restore(self, saved: Weights) -> None:
        self.network.set_weights(saved.arrays)
        self.muon.momentum[...] = self.kernels.asarray(saved.arrays["momentum"])
        self.step, self.seconds = saved.description["steps"], saved.description["seconds"]


def _skies_and_cells(
    photographs: Sequence[np.ndarray], white: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """Simulated subjects that photographs lack, stored as the photographs are."""
    count, shape = len(photographs) // PHOTOGRAPHS_A_SUBJECT, (SUBJECT_SIDE, SUBJECT_SIDE)
    scenes = (
        (subjects.cells, subjects.cells, subjects.sky)[n % 3](shape, rng) for n in range(count)
    )
    return [(white * each.clip(0, 1) ** (1 / 2.2)).astype(photographs[0].dtype) for each in scenes]


def _require_memory(
    kernels: Kernels, design: Design, settings: RunSettings, photographs: Sequence[np.ndarray]
) -> None:
    levels = enumerate(zip(design.widths, design.down, design.up, strict=True))
    stored = sum(width * (2 * (down + up) + 5) / 4 ** (n + 1) for n, (width, down, up) in levels)
    needed = settings.batch * settings.patch**2 * (4 * stored + 700)
    needed += sum(image.nbytes for image in photographs)
    checks.require_memory(needed, "training (lower batch or patch, or give fewer images)", kernels)
