import numpy as np
import pytest
from skimage import data

from lpdip import CFA
from lpdip.sensor.estimation import spectrum
from lpdip.sensor.estimation.network import Elements
from lpdip.sensor.estimation.windows import sample_windows
from lpdip.synthesis import graphics, noises
from lpdip.synthesis.exposures import expose
from lpdip.training import noise, noise_examples
from lpdip.training.noise_examples import cell_examples, spectrum_examples


@pytest.fixture(
    scope="module",
    params=[(cell_examples, noise.CELLS), (spectrum_examples, noise.SPECTRUM)],
    ids=["cells", "spectrum"],
)
def labelled(request):
    (make, objective), pictures = request.param, [data.astronaut()]
    return [e for seed in range(5) for e in make(pictures, np.random.default_rng(seed))], objective


def test_simulated_frames_have_the_noise_that_they_claim():
    scene, checked = np.full((96, 96, 3), 0.2, np.float32), 0
    for seed in range(40):
        frame = expose(scene, None, np.random.default_rng(seed))
        if not {"defects", "rows", "columns", "clipped at black", "saturation"} & {*frame.faults}:
            sigma, gain, offset = frame.noise.maps(frame.readings, channel_axis=2)
            variance = sigma**2 + gain * (frame.truth - offset)
            squares = (frame.readings - frame.truth) ** 2 / variance
            assert squares[frame.exposed].mean() == pytest.approx(1, abs=0.1)
            checked += 1
    assert checked >= 5
    assert expose(scene, CFA("xtrans"), np.random.default_rng(0)).readings.shape == (96, 96)


@pytest.mark.parametrize("pattern", graphics.PATTERNS)
def test_every_graphic_has_detail_and_takes_every_noise(pattern):
    rng = np.random.default_rng(0)
    scene = graphics.graphic(pattern((48, 48), rng), rng)
    assert 0 <= scene.min() < scene.max() <= 1
    for name, kind in noises.KINDS.items():
        shoot = kind(scene, rng).shoot
        noisy = shoot(rng)
        assert np.isfinite([noisy, shoot(None)]).all()
        assert np.array_equal(noisy, shoot(rng)) == (name == "clean")


def test_a_flat_spectrum_is_white_noise_of_that_power():
    values = np.tile([np.log(4)] * 3 + [0] * 3, (spectrum.BANDS**2, 1))
    expected = np.zeros((2 * spectrum.LONGEST_LAG + 1,) * 2 + (3, 3))
    expected[spectrum.LONGEST_LAG, spectrum.LONGEST_LAG] = 4 * np.eye(3)
    assert spectrum.lags_of(values, 3) == pytest.approx(expected, abs=1e-9)


def test_white_noise_is_labelled_as_flat_down_to_the_lowest_band():
    windows = sample_windows([np.random.default_rng(0).normal(5, 2, (400, 400))], 512)
    labels = noise_examples._spectrum_labels(windows.waves * windows.unit)
    assert labels[:, 0] == pytest.approx(np.log(4), abs=0.1)


def test_gradients_match_finite_differences(labelled):
    (examples, objective), rng = labelled, np.random.default_rng(0)
    drawn = noise.batch(examples, objective, rng)
    drawn = drawn._replace(elements=Elements(*(a.astype(float) / 5 for a in drawn.elements)))
    weights = noise.initial_weights(examples[0], objective, rng)
    gradient = noise.gradients(weights, drawn, objective)[1]
    for name, array in weights.items():
        step = 1e-7 * rng.standard_normal(array.shape)
        above, below = (
            noise.gradients(weights | {name: array + sign * step}, drawn, objective)[0]
            for sign in (1, -1)
        )
        assert (above - below) / 2 == pytest.approx((gradient[name] * step).sum(), rel=1e-3)


def test_training_lowers_the_loss(labelled):
    losses = []
    noise.train(*labelled, 50, np.random.default_rng(0), losses.append)
    assert np.mean(losses[-10:]) < 0.8 * np.mean(losses[:10])
