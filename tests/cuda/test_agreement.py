"""The GPU agrees with the CPU where the two do not share their code or their precision."""

import numpy as np
import pytest

import lpdip
from lpdip import nn
from lpdip.pipeline import stages
from lpdip_kernels import formulas, open_kernels
from lpdip_kernels.contract import Operand

pytestmark = pytest.mark.cuda

STOPS = 2.0**14


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def scene(side):
    rows, columns = np.mgrid[:side, :side] / side
    return np.stack([0.2 + 0.6 * rows, 0.3 + 0.4 * (columns > rows), 0.8 - 0.5 * columns], -1)


@pytest.mark.parametrize("slope", np.float32([0.2, 0, 1]))
def test_the_cpp_leaky_relu_is_that_of_the_formulas(slope):
    kernels = open_kernels("cuda", float32=True)
    values = np.float32([0, 1e-44, 1e-38, 1e-20, 0.3, 1, 7e4, 3e38])
    values = np.concatenate([values, -values])
    x = Operand(kernels.asarray(values.reshape(1, 1, 2, 8)), slope=float(slope))
    out, derivative = (kernels.xp.empty_like(x.values) for _ in range(2))
    kernels.combine(out, x)()
    kernels.operand_gradient(derivative, kernels.xp.ones_like(out), x)()
    for array, formula in (
        (out, formulas.leaky_relu),
        (derivative, formulas.leaky_relu_derivative),
    ):
        expected = [formula(value, slope) for value in values]
        np.testing.assert_array_equal(kernels.to_host(array).ravel(), expected)


@pytest.mark.parametrize(("float32", "tolerance"), [(True, 1e-3), (False, 0.25)])
@pytest.mark.parametrize("make", [lpdip.VDIP, lpdip.VDIP.paper], ids=["default", "paper"])
def test_whole_vdip_steps(monkeypatch, make, float32, tolerance):
    """Two steps of each phase, with the error as a share of how far they move the image.

    Float16 puts one activation in 2000 across LeakyReLU's kink, which changes a gradient by 3%.
    Adam's first steps follow its signs, and reversing 1% of those changes a step by 20%.
    """
    monkeypatch.setattr(
        stages, "open_kernels", lambda name, like: open_kernels(name, like, float32)
    )
    raw = lpdip.mosaic(scene(24), "RGGB", 0.05, rng=0)

    def fit(device, rate):
        method = make(width=16, skip=8, levels=2, steps=4, warmup=2, rate=rate)
        return lpdip.demosaic(raw, "RGGB", method, sigma=0.05, rng=0, device=device)

    start = fit("cpu", 1e-9)
    error = relative_error(fit("cuda", 1e-3) - start, fit("cpu", 1e-3) - start)
    assert error < tolerance


@pytest.mark.parametrize("size", [STOPS, 1, STOPS**-2])
def test_float16_gradients_keep_highlights_and_shadows(size):
    """Readings that span 14 stops have squared errors that span 28, and float16 spans 30."""
    rng = np.random.default_rng(0)
    x, gradient = rng.normal(size=(1, 16, 16, 8)), size * rng.normal(size=(1, 16, 16, 3))
    found = {}
    for device in ("cpu", "cuda"):
        network = nn.UNet(inputs=8, width=16, skip=8, levels=2, rng=0, device=device)
        network.forward(x)
        network.backward(gradient)
        found[device] = network.kernels.to_host(network.gradients).astype(float)
    assert relative_error(found["cuda"], found["cpu"]) < 0.05


@pytest.mark.parametrize(
    "restore",
    [
        lambda raw, device: lpdip.denoise_tvp(raw, 0.1, 1.5, tol=3e-3, device=device),
        lambda raw, device: lpdip.demosaic(raw, "RGGB", "tvp", 0.05, rng=0, device=device),
        lambda raw, device: lpdip.demosaic(raw, "RGGB", lpdip.Pretrained(steps=0), 0.05, 0, device),
    ],
    ids=["denoise_tvp", "TVp", "Pretrained"],
)
def test_shadows_fourteen_stops_down_come_out_as_on_the_cpu(restore):
    rgb = scene(32)
    rgb[:8] *= STOPS
    raw = lpdip.mosaic(rgb, "RGGB", 0.05, rng=0).astype(np.float32)
    gpu, cpu = restore(raw, "cuda"), restore(raw, "cpu")
    assert relative_error(gpu[:8], cpu[:8]) < 0.01
    assert relative_error(gpu[24:], cpu[24:]) < 0.01
