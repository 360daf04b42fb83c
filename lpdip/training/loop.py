"""Training the network: its photographs, checkpoints, scores and result."""

import dataclasses
import math
import os
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks, nn
from lpdip.methods.pretrained.model import Design, Weights
from lpdip.sensor import CFA, as_cfa
from lpdip.training.run import Run, RunSettings
from lpdip.training.validation import LARGEST_SIDE, Validation
from lpdip_kernels import open_kernels

RATE = 0.005  # Muon's largest learning rate, for a new network.
RATE_FROM_A_START = 0.0005
HELD_OUT = 13  # By default, one photograph in this many is kept for validation.
SMALLEST_SIDE = 32  # pixels
VALIDATIONS = 5  # A run is scored this many times.
SECONDS_A_CHECKPOINT = 60


@dataclass(frozen=True)
class TrainingResult:
    """The steps and seconds of all sittings together, and the last validation's CPSNR in dB.

    `is_finished` is false if the run has only paused.
    """

    steps: int
    seconds: float
    scores: dict[str, float]
    is_finished: bool = True


def train(
    images: Sequence[ArrayLike],
    output: str | os.PathLike[str],
    *,
    steps: int | None = None,
    minutes: float | None = None,
    cfa: CFA | str | ArrayLike | None = None,
    start: str | os.PathLike[str] | None = None,
    anchor: bool = False,
    design: Design | None = None,
    batch: int | None = None,
    patch: int | None = None,
    rate: float | None = None,
    validation: Sequence[ArrayLike] | None = None,
    resume: bool = True,
    pause_after: float | None = None,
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
        Train for mosaics of this array alone, instead of for all arrays and for plain images.
    start : path or "shipped", optional
        Weights to go on from, instead of random ones.
    anchor : bool
        Without a `cfa`, whether ordinary mosaics are trained mostly towards the results of
        `start`. That keeps its skill on them while it learns other things. A start that knows only
        mosaics is always anchored.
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
    pause_after : float, optional
        Write a checkpoint and return after this many minutes of training. The same call resumes.
    rng : int or numpy.random.Generator, optional
    device : str
        "auto", "cpu" or "cuda[:n]".
    progress : bool
        Whether to show a progress bar, on a terminal.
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
    settings = RunSettings.checked(steps, minutes, batch, patch, rate, design)
    sitting = (
        math.inf if pause_after is None else checks.positive_number(pause_after, "pause_after")
    )
    if anchor and (start is None or cfa is not None):
        raise ValueError("anchor needs a start, and no cfa")
    array = None if cfa is None else as_cfa(cfa)
    output = _writable(output)
    photographs, held_out, white = _split(images, validation)
    seed = int(checks.generator(rng).integers(2**62))
    # A checkpoint continues only the very same job.
    inputs = photographs if array is None else [*photographs, array.filters, array.tile]
    job = {
        **dataclasses.asdict(settings),
        "seed": None if rng is None else seed,
        "inputs": _digest(inputs),
        "start": first and _digest(list(first.arrays.values())),
        "anchor": anchor or None,
    }
    checkpoint = output.with_name(output.name + ".checkpoint")
    saved = None
    if resume and checkpoint.exists():
        saved = _resumable(checkpoint, job, design)

    with open_kernels(device) as kernels:
        seed = saved.description["seed"] if saved else seed
        plain_images = saved.knows_plain_images if saved else array is None
        anchor |= plain_images and first is not None and not first.knows_plain_images
        run = Run(
            kernels, design, settings, photographs, white, array, seed, plain_images, first, anchor
        )
        if saved:
            run.restore(saved)
        scored = {str(array): array} if array else _usual_arrays()
        validate = Validation(run.network, held_out, white, scored, plain_images)
        scores: dict[str, float] = {}
        saved_at, pause_at = run.seconds, run.seconds + 60 * sitting
        layout = "training {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        hidden = None if progress else True  # None hides it off a terminal
        with tqdm(total=1, initial=run.done, bar_format=layout, disable=hidden) as bar:
            while run.done < 1:
                if run.seconds >= pause_at:
                    run.save(checkpoint, job)
                    return TrainingResult(run.step, run.seconds, scores, is_finished=False)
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
        nn.save_weights(output, arrays, {**run.description(job), "scores": scores})
    checkpoint.unlink(missing_ok=True)
    return TrainingResult(run.step, run.seconds, scores)


def _digest(arrays: Sequence[np.ndarray]) -> int:
    digest = 0
    for array in arrays:
        digest = zlib.crc32(np.ascontiguousarray(array).data, digest)
    return digest


def _usual_arrays() -> dict[str, CFA]:
    return {"Bayer": CFA("RGGB"), "Random2": CFA.random((LARGEST_SIDE, LARGEST_SIDE), rng=0)}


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
    if job["start"] is not None and "start" not in earlier:
        # Releases 0.1 and 0.2 took one digest of the photographs and the start together. That
        # cannot be checked, since the start may be the weights that they shipped.
        earlier |= {"inputs": job["inputs"], "start": job["start"]}
    changed = [name for name, value in job.items() if earlier.get(name) != value]
    changed += ["design"] * (saved.design != design)
    if changed:
        raise ValueError(
            f"{str(checkpoint)!r} is from a run with other {' and '.join(changed)}: repeat that "
            "run's settings to resume it, or restart"
        )
    return saved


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
