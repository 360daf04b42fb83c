"""Running a fit to its end, and going back when it diverges."""

import math

from lpdip.methods.prior.fit import Fit
from lpdip.methods.protocol import Report

CHECK_EVERY = 50  # steps; only then does the host wait for the device
SETBACK, SETBACK_FLOOR = 4, 0.04  # a loss above this many times the best, plus this, has diverged
MOST_RETRIES = 10
SAFE_RATE = 0.02  # above it, a fit may die grey in its first steps, with no good loss to compare


def run(fit: Fit, report: Report) -> None:
    """Take every step. After a divergence, resume from the last good state at half the rate."""
    steps, warmup = fit.settings.steps, fit.settings.warmup
    assert steps is not None and warmup is not None
    saved = [array.copy() for array in fit.state]
    done, reported, retries, best = 0, 0, 0, math.inf
    while done < steps:
        end = min(done + CHECK_EVERY, warmup if done < warmup else steps, steps)
        for step in range(done + 1, end + 1):
            (fit.warm_step if done < warmup else fit.variational_step)()
            if reported < step < end:
                report(reported := step, steps, fit.image)
        loss = fit.loss()
        is_grey = loss > 0.5 and end >= CHECK_EVERY and fit.settings.rate / 2**retries > SAFE_RATE
        is_good = loss < SETBACK * best + SETBACK_FLOOR and not is_grey
        if is_good:
            # The jitter raises the loss, so its first value is a new reference.
            done, best = end, math.inf if end == warmup else min(best, loss)
            report(reported := end, steps, fit.image)
        elif (retries := retries + 1) > MOST_RETRIES:
            raise FloatingPointError(
                f"the fit diverged {retries} times, last at step {end}, though its rate of "
                f"{fit.settings.rate} was halved each time"
            )
        else:
            fit.adam.rate *= 0.5
        for live, copy in zip(fit.state, saved, strict=True):
            target, source = (copy, live) if is_good else (live, copy)
            target[...] = source
