"""The stages that one block of readings goes through: prepare, a method in tiles, finish."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from lpdip import checks
from lpdip.methods.protocol import Layout, Observation
from lpdip.operators import Operator
from lpdip.pipeline import tiling, workers
from lpdip.pipeline.finish import Finish
from lpdip.pipeline.prepare import prepare
from lpdip.pipeline.progress import Tracker
from lpdip.pipeline.slices import is_empty
from lpdip.sensor import Noise
from lpdip_kernels import Array, open_kernels

if TYPE_CHECKING:
    from lpdip.pipeline.job import Job


def restore_into(
    image: Array, raw: Array, operator: Operator, noise: Noise, job: Job, tracker: Tracker
) -> list[str]:
    """Write the restoration of `raw` into `image`, in the same units, and return notes on it."""
    input_device, kernels = checks.kernels_beside(raw), open_kernels(job.device, like=raw)
    noise = job.strength.applied_to(noise)
    prepared = prepare(raw, operator, noise, job.gains, job.keep_defects, job.correct)
    spacing = job.spacing and job.spacing[-operator.axes :]
    observation = dataclasses.replace(prepared.observation, spacing=spacing)
    units = prepared.units.of_errors() if job.computes_errors else prepared.units

    layout, side = layout_for(observation, job)
    copied = 0 if observation.raw is raw else observation.raw.nbytes
    pieces = tiling.cut_to_fit(
        image.shape, layout, side, kernels, raw.nbytes + image.nbytes, copied
    )
    pieces, blank = _split_off_blank(pieces, observation)
    if layout.blend:
        image[...] = 0
    # A seed for each tile, so that the result does not depend on where or when tiles run.
    first_seed, *seeds = job.rng.integers(2**63, size=1 + len(pieces)).tolist()

    def in_callers_units(preview: Array) -> Array:
        with input_device:
            return units.to_caller(input_device.asarray(preview).astype(image.dtype))

    tracker.start(layout.preparation + sum(piece.pixels for piece in pieces), in_callers_units)
    with kernels:
        report = tracker.stage(layout.preparation, tiling.Piece.whole(observation.shape).region)
        restorer = job.method.prepare(
            observation, kernels, np.random.default_rng(first_seed), report
        )

    finish = Finish(job.strength, job.correct, getattr(job.method, "is_learned", False))
    tasks = (
        workers.TileTask(
            restorer, observation.crop(*piece.region), seed, finish, job.computes_errors
        )
        for piece, seed in zip(pieces, seeds, strict=True)
    )
    reports = (tracker.stage(piece.pixels, piece.region) for piece in pieces)
    if job.executor is None:
        results = workers.run_here(tasks, reports, kernels)
    else:
        largest = max(piece.pixels for piece in pieces)
        results = workers.run_on(job.executor, tasks, reports, job.device, largest)
    means = []
    with contextlib.closing(results):
        for piece, result in zip(pieces, results, strict=True):
            piece.paste(image, result, input_device)
            if blank:
                means.append(result.mean(axis=tuple(range(operator.axes))))
    if blank:  # They get what a wide hole in one tile would: the mean colour.
        mean = sum(means) / len(means)
        for piece in blank:
            shape = *(span.length for span in piece.spans), image.shape[-1]
            piece.paste(image, input_device.xp.broadcast_to(mean, shape), input_device)
    units.to_caller(image)
    if not job.computes_errors:
        prepared.show_kept_defects(image, raw, operator, input_device)
    return prepared.notes


def _split_off_blank(
    pieces: list[tiling.Piece], observation: Observation
) -> tuple[list[tiling.Piece], list[tiling.Piece]]:
    """The tiles that hold some reading, and those that hold none."""
    if len(pieces) == 1:
        return pieces, []
    stride = observation.operator.stride
    blank = [piece for piece in pieces if is_empty(observation.raw[piece.readings(stride)])]
    return [piece for piece in pieces if piece not in blank], blank


def layout_for(observation: Observation, job: Job) -> tuple[Layout, int | None]:
    """The method's layout, suited to the operator; and the side of a tile, if that is settled."""
    layout, operator = job.method.layout(observation), observation.operator
    if operator.reach is None:
        if job.tile is not None and job.tile < max(observation.shape):
            raise ValueError("tile does not apply: your own operator needs the whole image")
        return layout, max(observation.shape)
    # Readings that overlap tie pixels together, twice as far as each one looks. A tile with an
    # overhang solves for the scene beyond its edges, so a margin of that overhang is enough.
    context = operator.overhang or (
        2 * operator.depth_reach,
        2 * operator.reach,
        2 * operator.reach,
    )
    suited = dataclasses.replace(
        layout,
        margin=layout.margin + max(context[-2:]) + job.strength.reach(operator.cfa),
        depth_margin=layout.depth_margin + context[0],
        overhang=operator.overhang,
        alignment=math.lcm(layout.alignment, operator.period),
    )
    return suited, job.tile
