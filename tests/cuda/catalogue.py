"""Every CUDA program that the library can launch, found by using it on a GPU that runs nothing."""

import contextlib
import functools
import itertools
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest

import lpdip
from lpdip import nn
from lpdip.operators import Blur, Downsample, Identity, Mosaic
from lpdip.sensor import as_cfa, find_defects, unclip
from lpdip.sensor.faults.profiles import row_profiles
from lpdip.sensor.local_colour import local_colour
from lpdip.training import Design, train
from lpdip_kernels import open_kernels
from lpdip_kernels.cuda.backend import CudaKernels
from lpdip_kernels.cuda.runtime.programs import Call
from lpdip_kernels.tv.contract import GAP_TERMS, TVBatch
from tests import emulator
from tests.emulator import arrays


class Idle(emulator.EmulatedRuntime):
    def launch(self, call):
        pass

    def capture(self, calls):
        return lambda: None


@contextlib.contextmanager
def _watching(gpu, programs, places):
    """Note each program that is bound, and each line that binds a formula."""
    bind, each = Call.__init__, CudaKernels.each

    def note_program(call, *arguments, **options):
        bind(call, *arguments, **options)
        programs[call.program] = None

    def note_place(*arguments):
        caller = sys._getframe(1)
        places.add((Path(caller.f_code.co_filename), caller.f_lineno))
        return each(*arguments)

    with (
        pytest.MonkeyPatch.context() as patches,
        warnings.catch_warnings(),
        np.errstate(all="ignore"),
    ):
        warnings.simplefilter("ignore")  # results are zeros, and solvers say so
        emulator.install(patches, gpu)
        patches.setattr(Call, "__init__", note_program)
        patches.setattr(CudaKernels, "each", note_place)
        patches.setattr(arrays, "POISON", 0)
        yield


def _plan_networks():
    """The tile shapes depend on the channels, the image and the type."""
    for float32, width, side in itertools.product((False, True), (8, 32, 64, 96, 128), (8, 192)):
        kernels = open_kernels("cuda", float32=float32)
        nn.UNet(width=width, skip=width, levels=2, device=kernels).plan((1, side, side, 32))
    running = nn.Network(nn.BatchNorm(8, momentum=0.1), nn.Head(nn.Conv(8, 8)), device="cuda")
    for training in (True, False):
        running.plan((1, 8, 8, 8), training, to_input=training)


def _demosaic_and_train():
    rgb = np.random.default_rng(0).random((32, 32, 3), np.float32)
    raw, small = lpdip.mosaic(rgb, "RGGB"), {"width": 8, "steps": 3}
    for method in (
        lpdip.VDIP(**small),
        lpdip.VDIP.paper(**small),
        lpdip.TVp(),
        lpdip.Pretrained(steps=1),
    ):
        lpdip.demosaic(raw, "RGGB", method, sigma=0.05, rng=0)
    for operator in (None, Blur.gaussian(1), Downsample(2)):
        lpdip.restore(rgb, operator, sigma=0.05)
    lpdip.restore(rgb, Blur.gaussian(1), method="rl", sigma=0.05)
    lpdip.demosaic(raw, "RGGB", sigma=0.05, blur=np.eye(15))
    lpdip.restore(rgb[..., :2], Downsample(2), sigma=0.05, channel_axis=-1)  # by planes
    with tempfile.TemporaryDirectory() as folder:
        weights, settings = Path(folder, "weights.npz"), {"steps": 1, "batch": 1, "patch": 16}
        train([rgb, rgb], weights, design=Design((8,), (1,), (0,)), cfa="RGGB", **settings)
        train([rgb, rgb], weights, start=weights, **settings)  # which has a teacher


def _measure_and_prepare():
    kernels = open_kernels("cuda")
    image, cfa = kernels.xp.ones((32, 32, 3), np.float32), as_cfa("RGGB")
    for operator in (Identity(), Blur(np.eye(3)), Downsample(2), Mosaic(cfa)):
        operator.adjoint(operator.forward(image))
    raw = kernels.xp.ones((32, 32), np.float32)
    local_colour(kernels, raw, image, [0.25, 0.5, 0.25])
    row_profiles(raw, cfa, lpdip.Noise(0.1), kernels)
    unclip(kernels.xp.zeros((1, 1), np.float32), lpdip.Noise(0.1, limits=(0, 1)))
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(arrays, "POISON", 1)  # so that the first kernel seems to have marked some
        find_defects(kernels.xp.ones((4, 4), np.float32), cfa, 0.1)
    lpdip.merge(np.ones((2, 16, 16)), cfa, sigma=0.1, strength=0)


def _bind_tv():
    for operator in (None, lpdip.operators.Blur.gaussian(1)):
        lpdip.restore(np.eye(8), operator, method=lpdip.TVp(steps=2), sigma=0.05)
    kernels = open_kernels("cuda")
    for ndim, dtype, p in itertools.product((1, 2, 3), (np.float32, np.float64), (2, 1.5)):
        zeros, image = functools.partial(kernels.xp.zeros, dtype=dtype), (8,) * ndim
        batch = TVBatch(
            zeros((1, *image)),
            source=zeros(1, dtype=np.int64),
            p=np.array([p], float),
            weights=zeros((1, ndim)),
            schedules=zeros((1, 4)),
            u=zeros((1, *image)),
            dual=zeros((1, ndim, *image)),
        )
        kernels.tv.gap(zeros((1, GAP_TERMS)), batch)
        kernels.tv.dual_step(zeros((1, *image)), batch, True)
        if ndim == 1:
            kernels.tv.solve_lines(batch, kernels.tv.segments[0])
        else:
            kernels.tv.iterate(batch, 2)


def _score():
    kernels = open_kernels("cuda")
    for dtype in (np.uint8, np.float32, np.float64):
        image = kernels.xp.zeros((512, 512), dtype)
        lpdip.metrics.cpsnr(image, image)
        lpdip.metrics.ssim(image, image)


@functools.cache
def survey(architecture):
    """The programs that this architecture gets, and the (file, line) of each `each` reached."""
    programs, places = {}, set()
    with _watching(Idle(architecture), programs, places):
        _plan_networks()
        _demosaic_and_train()
        _measure_and_prepare()
        _bind_tv()
        _score()
    return list(programs), places
