"""What the sections of gpu.py share."""

import statistics
import time
import traceback
from functools import cached_property, partial

import numpy as np

import lpdip
from bench import common
from bench.speed.race import noisy
from lpdip.methods.pretrained.model import Design, Weights
from lpdip_kernels import open_kernels

SIGMA = common.LEVELS["middle"]


class Setting:
    """Where a section runs, and for how long."""

    def __init__(self, data, scratch, seconds, rehearsal):
        self.data, self.scratch, self.rehearsal = data, scratch, rehearsal
        self.deadline = time.monotonic() + seconds
        if rehearsal:
            import pytest

            from tests import emulator

            emulator.install(pytest.MonkeyPatch(), emulator.EmulatedRuntime(90))

    def size(self, real, tiny):
        return tiny if self.rehearsal else real

    @cached_property
    def weights(self):
        """None for the shipped network. The emulator gets a tiny one, with random weights."""
        if not self.rehearsal:
            return None
        design, path = {"widths": (8,), "down": (1,), "up": (0,)}, self.scratch / "tiny.npz"
        arrays = Design(**design).network(open_kernels("cpu")).get_weights()
        lpdip.nn.save_weights(path, arrays, Weights.load().description | {"design": design})
        return path

    def photographs(self, count):
        kodak = "kodak" if self.data and (self.data / "kodak").is_dir() else ""
        return common.photographs(self.data, kodak, count)

    def photograph(self, shape):
        """A name, and a photograph that is cut or mirrored to `shape`."""
        ((name, image),) = self.photographs(1).items()
        return name, common.mirrored(image, shape)

    def noisy_mosaic(self, shape):
        """A photograph, the paper's Random2 array, and their mosaic at its middle noise level."""
        _, rgb = self.photograph(shape)
        cfa = lpdip.CFA.random(shape, ratio=(1, 2, 1), rng=0)
        return rgb, cfa, lpdip.mosaic(rgb, cfa, SIGMA, rng=0)

    def noisy_grey(self, shape, sigma=0.1):
        clean = self.photograph(shape)[1].mean(axis=2)
        return clean, noisy(clean, sigma)

    def jobs(self, shape):
        """Each default call by name: a function of readings and options, readings and truth."""
        rgb, blur = self.photograph(shape)[1], lpdip.operators.Blur.gaussian(1.6)
        grey, frames = rgb.mean(axis=2), self.size(8, 2)
        burst = np.stack([lpdip.mosaic(rgb, "RGGB", SIGMA, rng=seed) for seed in range(frames)])
        jobs = {
            "demosaic": (partial(lpdip.demosaic, cfa="RGGB"), burst[0], rgb),
            "denoise, grey": (lpdip.denoise, noisy(grey), grey),
            "denoise, colour": (lpdip.denoise, noisy(rgb), rgb),
            "restore": (partial(lpdip.restore, operator=blur), noisy(blur.forward(rgb), 0.01), rgb),
            "merge": (partial(lpdip.merge, cfa="RGGB"), burst, rgb),
        }
        method = lpdip.Pretrained(self.weights)
        return {name: (partial(job, method=method), *rest) for name, (job, *rest) in jobs.items()}

    def seconds(self, work, repeats=5):
        """The median time of `work` and of all that it launches, after a first call."""
        synchronize = open_kernels("cuda").synchronize

        def to_the_end():
            work()
            synchronize()

        to_the_end()
        return statistics.median(common.timed(to_the_end)[1] for _ in range(self.size(repeats, 1)))

    def device_seconds(self, kernels, launch, batch_seconds=0.002):
        """The time of a bound kernel, repeated within one graph so that the host drops out."""
        once = self.seconds(kernels.graph([launch]), 2)
        count = self.size(int(np.clip(batch_seconds / once, 3, 40)), 1)
        return self.seconds(kernels.graph([launch] * count), 3) / count


def rms(difference):
    return float(np.sqrt(np.mean(np.square(difference, dtype=float))))


def carrying_on(name, rows):
    """The rows of one check, or a row that says why it broke off."""
    try:
        yield from rows
    except Exception as error:
        traceback.print_exc()
        yield {"check": name, "error": f"{type(error).__name__}: {error}"[:200], "passed": False}
