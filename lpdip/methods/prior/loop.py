"""The optimisation loop of a deep image prior, with checkpoints to go back to if it diverges."""

import math

from lpdip.methods.prior.fit import NetworkFit
from lpdip.methods.protocol import Report

CHECK_EVERY = 50  # Steps. Only at a check does the host wait for the device.
CHECK_TO_STOP_EVERY = 5  # The same, for a fit that may stop early.
DIVERGED_RATIO = 4  # A loss above this many times the best, plus the margin, has diverged.
DIVERGED_MARGIN = 0.04  # As a fraction of a flat colour's loss.
MAX_RETRIES = 10


def run(fit: NetworkFit, report: Report) -> None:
    """Take every step. After a divergence, resume from the last good state at half the rate."""
    saved = [array.copy() for array in fit.state]
    done, reported, retries, best = 0, 0, 0, math.inf
    while done < fit.steps:
        is_warming = done < fit.warmup
        stop = fit.recipe.stop if is_warming else 0
        interval = CHECK_TO_STOP_EVERY if stop else CHECK_EVERY
        end = min(done + interval, fit.warmup if is_warming else fit.steps)
        for step in range(done + 1, end + 1):
            fit.step(step - 1)
            if reported < step < end:
                report(reported := step, fit.steps, fit.image)
        loss = fit.loss()
        if is_good := loss < DIVERGED_RATIO * best + DIVERGED_MARGIN:
            if loss < stop:
                fit.end_warmup(end)
            # The jitter raises the loss, so its first value is a new reference.
            done, best = end, math.inf if end == fit.warmup else min(best, loss)
            report(reported := end, fit.steps, fit.image)
        elif (retries := retries + 1) > MAX_RETRIES:
            raise FloatingPointError(
                f"the fit diverged {retries} times, last at step {end}, though its rate of "
                f"{fit.recipe.rate} was halved each time"
            )
        else:
            fit.rates[...] = fit.rates.clip(None, fit.rates[end - 1] / 2)
        # Save a checkpoint after a good stretch, or restore the last one after a bad stretch.
        for live, copy in zip(fit.state, saved, strict=True):
            target, source = (copy, live) if is_good else (live, copy)
            target[...] = source
