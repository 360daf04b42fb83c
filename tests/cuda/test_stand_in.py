"""The stand-in for CuPy refuses what CuPy does, and an array on a second GPU stays there."""

import numpy as np
import pytest

import lpdip
from lpdip.operators import Blur, Downsample
from tests import emulator
from tests.cuda.catalogue import Idle
from tests.emulator import arrays
from tests.emulator.arrays import xp

REFUSED = [
    lambda a: a.mean(where=a > 0),
    lambda a: a.min(initial=0),
    lambda a: a.take(xp.arange(2), mode="clip"),
    lambda a: a.astype("f8", casting="safe"),
    lambda a: xp.pad(a, 1, "median"),
    lambda a: a * [1, 2, 3],
    lambda a: xp.sum([a, a]),
    lambda a: np.nanquantile(a, 0.5),
]


@pytest.mark.parametrize("call", REFUSED)
def test_what_cupy_refuses_is_refused(call):
    with pytest.raises((TypeError, ValueError), match="CuPy"):
        call(xp.ones((2, 3), "f4"))


def test_an_array_can_be_viewed_anywhere_but_used_only_on_its_own_gpu():
    with arrays.selecting(1):
        far = xp.ones((2, 3))
    assert np.moveaxis(far[1:], 0, 1).reshape(-1).T.device.id == 1
    for use in (far.copy, far.sum, lambda: far + 1, lambda: far.__setitem__(0, 2)):
        with pytest.raises(ValueError, match="on GPU 1 is used on GPU 0"):
            use()
    assert xp.asarray(far).device.id == 0


JOBS = {
    "RGBA": lambda image: lpdip.denoise(image, sigma=0.1),
    "a volume": lambda image: lpdip.denoise(np.moveaxis(image, 2, 0), sigma=0.1),
    "a blur": lambda image: lpdip.restore(image[..., 0], Blur.gaussian(1), sigma=0.1),
    "TV": lambda image: lpdip.restore(image, Downsample(2), method=lpdip.TVp(steps=2), sigma=0.1),
    "errors": lambda image: lpdip.denoise(image, sigma=0.1, full_output=True)[1].error,
    "unclip": lambda image: lpdip.sensor.unclip(image[..., 0], lpdip.Noise(0.1, limits=(0, 1))),
    "a mosaic": lambda image: lpdip.demosaic(image[..., 0], "RGGB", sigma=0.1, strength=0.5),
    "merge": lambda image: lpdip.merge(iter([image[..., 0]]), sigma=0.1),
}


@pytest.mark.filterwarnings("ignore")  # The results are zeros, and solvers say so.
@pytest.mark.parametrize("job", JOBS)
def test_an_array_on_the_second_gpu_stays_there(monkeypatch, job):
    emulator.install(monkeypatch, Idle(), second := Idle(index=1))
    monkeypatch.setattr(arrays, "POISON", 0)
    image = np.random.default_rng(0).normal(0.5, 0.3, (16, 16, 4)).clip(0, 1)
    if job == "RGBA":
        image[:4, :, :3] = -9999
    assert JOBS[job](second.asarray(image, np.float32)).device.id == 1
