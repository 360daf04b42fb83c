import numpy as np
import pytest
from skimage import data

from lpdip import CFA
from lpdip.synthesis.exposures import expose
from lpdip.training import texture
from lpdip.training.texture_examples import examples


@pytest.fixture(scope="module")
def labelled():
    pictures = [data.astronaut()]
    return [e for seed in range(6) for e in examples(pictures, np.random.default_rng(seed))]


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


def test_gradients_match_finite_differences(labelled):
    rng = np.random.default_rng(0)
    features, *rest = (array.astype(float) for array in texture.batch(labelled, rng))
    weights = texture.initial_weights(features.shape[2], rng)
    slopes = texture.gradients(weights, features / 5, *rest)[1]
    for name, array in weights.items():
        step = 1e-7 * rng.standard_normal(array.shape)
        above, below = (
            texture.gradients(weights | {name: array + sign * step}, features / 5, *rest)[0]
            for sign in (1, -1)
        )
        assert (above - below) / 2 == pytest.approx((slopes[name] * step).sum(), rel=1e-3)


def test_training_lowers_the_loss(labelled):
    losses = []
    rng, report = np.random.default_rng(0), lambda _, loss: losses.append(loss)
    weights = texture.train(labelled, 50, rng, report)
    assert np.mean(losses[-10:]) < 0.8 * np.mean(losses[:10])
    for name, resumed in texture.train(labelled, 1, rng, start=weights).items():
        assert resumed == pytest.approx(weights[name], abs=1e-4)  # the last step's rate is zero
