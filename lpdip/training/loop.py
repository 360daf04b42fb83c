"""Training the network: the schedule, checkpoints and the result."""

import dataclasses
import math
import numbers
import os
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.nn.muon import Muon
from lpdip.nn.weights import get_weights, save_weights, set_weights
from lpdip.sensor import CFA, Noise, as_cfa
from lpdip.training.library import Lesson, Shelf
from lpdip.training.model import Design, Weights
from lpdip.training.scenes import Scenes
from lpdip.training.sensors import Sensors, general_arrays, site_table
from lpdip.training.validation import LARGEST_SIDE, Validation
from lpdip_kernels import Kernels, open_kernels

STEPS, BATCH, PATCH = 10_000, 16, 64
RATE, RATE_FROM_A_START = 0.005, 0.0005
MEMORY, DECAY = 0.9, 0.03
WARMING, COOLING = 0.01, 0.8  # shares of the run
HELD_OUT = 13  # one photograph in this many
SMALLEST_SIDE = 32
STEPS_A_DRAW = 32
VALIDATIONS = 5
SECONDS_A_CHECKPOINT = 60


@dataclass(frozen=True)
class TrainingResult:
    """The steps and seconds of all sittings together, and the last validation's CPSNR in dB."""

    steps: int
    seconds: float
    scores: dict[str, float]


def train(
    images: Sequence[ArrayLike],
    output: str | os.PathLike[str],
    *,
    steps: int | None = None,
    minutes: float | None = None,
    cfa: CFA | str | ArrayLike | None = None,
    start: str | os.PathLike[str] | None = None,
    design: Design | None = None,
    batch: int | None = None,
    patch: int | None = None,
    rate: float | None = None,
    validation: Sequence[ArrayLike] | None = None,
    resume: bool = True,
    rng: Any = 0,
    device: str = "auto",
    progress: bool = False,
    report: Callable[[int, dict[str, float]], None] | None = None,
) -> TrainingResult:
    """Train the network of `lpdip.Pretrained` on clean colour photographs.

    Parameters
    ----------
    images : sequence of array_like
        Each (height, width, 3): unsigned integers, or floats from 0 to 1.
    output : path
        The weights file, written at the end. Until then a checkpoint lies beside it, named
        ``OUTPUT.checkpoint``, which also works as a weights file.
    steps : int, optional
    minutes : float, optional
        The length of the run, as one or the other; by default 10,000 steps. Only a run counted in
        steps repeats bit for bit.
    cfa : CFA or str, optional
        Train for this array alone, instead of for all.
    start : path or "shipped", optional
        Weights to go on from, instead of random ones.
    design : Design, optional
        The shape of a new network.
    batch, patch : int, optional
        The patches of a step, and their side; by default 16 and 64.
    rate : float, optional
        Muon's largest rate; by default 0.005, or 0.0005 from a `start`.
    validation : sequence of array_like, optional
        Photographs to score on. By default every thirteenth of `images` is held out.
    resume : bool
        Whether to go on from the checkpoint of an interrupted run, if there is one.
    rng : int or numpy.random.Generator, optional
    device : str
        "auto", "cpu" or "cuda[:n]".
    progress : bool
        Whether to show a progress bar.
    report : callable, optional
        Called as ``report(step, scores)`` after each fifth of the run.

    Examples
    --------
    >>> import tempfile
    >>> images = list(np.random.default_rng(0).random((2, 32, 32, 3)))
    >>> small = {"design": Design((8,), (1,), (0,)), "batch": 2, "patch": 16}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     train(images, f"{folder}/mine.npz", steps=3, cfa="RGGB", **small).steps
    3
    """
    from tqdm import tqdm

    if start is not None and design is not None:
        raise ValueError("give start or design, not both: a start has its own design")
    first = None if start is None else Weights.load(None if start == "shipped" else start)
    design = first.design if first else design or Design()
    if rate is None:
        rate = RATE_FROM_A_START if first else RATE
    settings = Settings.checked(steps, minutes, batch, patch, rate, design)
    array = None if cfa is None else as_cfa(cfa)
    output = _writable(output)
    photographs, held_out, white = _split(images, validation)
    seed = int(checks.generator(rng).integers(2**62))
    # A checkpoint continues only the very same job.
    inputs = [*photographs, *(first.arrays.values() if first else ())]
    inputs += [] if array is None else [array.filters, array.tile]
    job = {
        **dataclasses.asdict(settings),
        "seed": None if rng is None else seed,
        "inputs": _digest(inputs),
    }
    checkpoint = output.with_name(output.name + ".checkpoint")
    saved = _resumable(checkpoint, job, design) if resume and checkpoint.exists() else None

    with open_kernels(device) as kernels:
        seed = saved.description["seed"] if saved else seed
        run = Run(kernels, design, settings, photographs, white, array, seed)
        if saved:
            run.restore(saved)
        elif first:
            set_weights(run.network, first.arrays)
        scored = {str(array): array} if array else _usual_arrays()
        validate = Validation(run.network, held_out, white, scored)
        scores: dict[str, float] = {}
        saved_at = run.seconds
        layout = "training {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        with tqdm(total=1, initial=run.done, bar_format=layout, disable=not progress) as bar:
            while run.done < 1:
                stage = math.floor(run.done * VALIDATIONS)
                run.advance()
                bar.update(run.done - bar.n)
                ends_stage = math.floor(run.done * VALIDATIONS) > stage
                if run.done < 1 and (ends_stage or run.seconds > saved_at + SECONDS_A_CHECKPOINT):
                    run.save(checkpoint, job)
                    saved_at = run.seconds
                if ends_stage:
                    scores = validate.scores()
                    bar.set_postfix_str(f"{np.mean(list(scores.values())):.2f} dB")
                    if report:
                        with tqdm.external_write_mode():
                            report(run.step, scores)
        arrays = {name: values.astype(np.float16) for name, values in run.weights().items()}
        save_weights(output, arrays, {**run.description(job), "scores": scores})
    checkpoint.unlink(missing_ok=True)
    return TrainingResult(run.step, run.seconds, scores)


@dataclass(frozen=True)
class Settings:
    steps: int | None
    minutes: float | None
    batch: int
    patch: int
    rate: float

    @classmethod
    def checked(
        cls, steps: Any, minutes: Any, batch: Any, patch: Any, rate: Any, design: Design
    ) -> "Settings":
        if minutes is None:
            steps = checks.whole_number(STEPS if steps is None else steps, "steps")
        elif steps is None:
            minutes = _positive(minutes, "minutes")
        else:
            raise ValueError("give steps or minutes, not both")
        batch = checks.whole_number(BATCH if batch is None else batch, "batch")
        patch = checks.whole_number(PATCH if patch is None else patch, "patch", least=16)
        if patch % design.multiple:
            raise ValueError(f"patch must be a multiple of {design.multiple}, not {patch}")
        return cls(steps, minutes, batch, patch, _positive(rate, "rate"))


class Run:
    """A network in training. Each step depends only on the seed, its number and the state."""

    def __init__(
        self,
        kernels: Kernels,
        design: Design,
        settings: Settings,
        photographs: Sequence[np.ndarray],
        white: float,
        array: CFA | None,
        seed: int,
    ) -> None:
        self.kernels, self.design, self.settings, self.seed = kernels, design, settings, seed
        self.step, self.seconds = 0, 0.0
        _require_memory(kernels, design, settings, photographs)
        rng = np.random.default_rng(seed)
        arrays, shares = ([array], [1.0]) if array else general_arrays(rng)
        self.scenes = Scenes(photographs, white, Sensors(arrays, shares), settings.patch)
        self.network = design.network(kernels, rng)
        self.muon = Muon(self.network, settings.rate, MEMORY, DECAY)
        shelves = (
            Shelf(kernels, photographs, photographs[0].dtype.type),
            Shelf(kernels, [site_table(cfa, Noise(1, 1)) for cfa in arrays], np.float32),
        )
        self.lesson = Lesson(self.network, *shelves, settings.batch, settings.patch, seed)
        self._learn = kernels.graph([self.lesson.launch])
        self._draw, self._recipes = -1, None
        self._clock: float | None = None

    @property
    def done(self) -> float:
        """The share of the run that lies behind."""
        steps, minutes = self.settings.steps, self.settings.minutes
        return min(1, self.step / steps if steps else self.seconds / (60 * (minutes or 0)))

    def advance(self) -> None:
        draw, place = divmod(self.step, STEPS_A_DRAW)
        if draw != self._draw:
            rng = np.random.default_rng([self.seed, draw])
            recipes = self.scenes.varied(STEPS_A_DRAW * self.settings.batch, rng)
            self._draw, self._recipes = draw, self.lesson.upload(recipes)
        assert self._recipes is not None
        self.lesson.recipes[...] = self._recipes[place]
        share = min(1, 0.05 + self.done / WARMING, (1 - self.done) / COOLING)
        self.muon.rate.fill(self.settings.rate * share)
        self._learn()
        self.muon.step()
        self.step += 1
        # The clock starts after the first step, which compiles the kernels.
        now = time.perf_counter()
        self.seconds, self._clock = self.seconds + now - (self._clock or now), now

    def weights(self) -> dict[str, np.ndarray]:
        arrays = get_weights(self.network)
        if not all(abs(values).max() < np.finfo(np.float16).max for values in arrays.values()):
            raise ValueError(f"training diverged by step {self.step}: lower the rate")
        return arrays

    def description(self, job: dict[str, Any]) -> dict[str, Any]:
        progress = {"seed": self.seed, "steps": self.step, "seconds": self.seconds}
        return {"design": dataclasses.asdict(self.design), "job": job, **progress}

    def save(self, checkpoint: Path, job: dict[str, Any]) -> None:
        arrays = {**self.weights(), "momentum": self.kernels.to_host(self.muon.momentum)}
        save_weights(checkpoint, arrays, self.description(job))

    def restore(self, saved: Weights) -> None:
        set_weights(self.network, saved.arrays)
        self.muon.momentum[...] = self.kernels.asarray(saved.arrays["momentum"])
        self.step, self.seconds = saved.description["steps"], saved.description["seconds"]


def _digest(arrays: Sequence[np.ndarray]) -> int:
    digest = 0
    for array in arrays:
        digest = zlib.crc32(np.ascontiguousarray(array).data, digest)
    return digest


def _usual_arrays() -> dict[str, CFA]:
    return {"Bayer": CFA("RGGB"), "Random2": CFA.random((LARGEST_SIDE, LARGEST_SIDE), rng=0)}


def _positive(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be above 0 and finite, not {value}")
    return float(value)


def _writable(output: str | os.PathLike[str]) -> Path:
    path = Path(output)
    if path.is_dir():
        raise ValueError(f"output {str(path)!r} is a folder: name the weights file")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise ValueError(f"output {str(path)!r} is not in a folder that exists and can be written")
    return path


def _resumable(checkpoint: Path, job: dict[str, Any], design: Design) -> Weights:
    saved = Weights.load(checkpoint)
    earlier = saved.description.get("job", {})
    changed = [name for name, value in job.items() if earlier.get(name) != value]
    changed += ["design"] * (saved.design != design)
    if changed:
        raise ValueError(
            f"{str(checkpoint)!r} is from a run with other {' and '.join(changed)}: repeat that "
            "run's settings to resume it, or restart"
        )
    return saved


def _require_memory(
    kernels: Kernels, design: Design, settings: Settings, photographs: Sequence[np.ndarray]
) -> None:
    levels = enumerate(zip(design.widths, design.down, design.up, strict=True))
    stored = sum(width * (2 * (down + up) + 5) / 4 ** (n + 1) for n, (width, down, up) in levels)
    needed = settings.batch * settings.patch**2 * (4 * stored + 600)
    needed += sum(image.nbytes for image in photographs)
    if needed > kernels.free_bytes():
        raise ValueError(
            f"training needs {needed / 2**30:.1f} GiB, but {kernels.free_bytes() / 2**30:.1f} are "
            "free: lower batch or patch, or give fewer images"
        )


def _split(
    images: Sequence[ArrayLike], validation: Sequence[ArrayLike] | None
) -> tuple[list[np.ndarray], list[np.ndarray], float]:
    """Photographs to train on and to score on, all of one type, and its value of white."""
    photographs = [_photograph(image, f"images[{n}]") for n, image in enumerate(images)]
    if validation is not None:
        held_out = [_photograph(image, f"validation[{n}]") for n, image in enumerate(validation)]
    else:
        held_out = photographs[::HELD_OUT]
        del photographs[::HELD_OUT]
    if not photographs or not held_out:
        raise ValueError("training needs at least two images: one to learn from and one to score")
    if all(image.dtype == np.uint8 for image in photographs + held_out):
        return photographs, held_out, 255
    return list(map(_unit_range, photographs)), list(map(_unit_range, held_out)), 1


def _photograph(image: ArrayLike, name: str) -> np.ndarray:
    array = checks.real_array(image, name)
    array = checks.kernels_beside(None).asarray(array)
    if array.ndim != 3 or array.shape[2] != 3 or min(array.shape[:2]) < SMALLEST_SIDE:
        raise ValueError(
            f"{name} must be a colour image, (height, width, 3), of at least {SMALLEST_SIDE} "
            f"pixels a side, not {array.shape}"
        )
    checks.require_finite(array, name)
    if array.dtype.kind != "u" and array.max() > 2:
        raise ValueError(f"{name} reaches {array.max():g}: give floats from 0 to 1, or unsigned")
    return array


def _unit_range(image: np.ndarray) -> np.ndarray:
    white = np.iinfo(image.dtype).max if image.dtype.kind == "u" else 1
    return image.astype(np.float32) / np.float32(white)
