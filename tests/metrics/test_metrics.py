import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from lpdip.metrics import cpsnr, fsim, fsimc, psnr, ssim

each_metric = pytest.mark.parametrize("metric", [psnr, cpsnr, ssim, fsim, fsimc])


def scene(shape):
    """A noisy chirp with an edge, and its clean original."""
    rows, columns = np.indices(shape)[..., None] / max(shape)
    phases = np.arange(3)
    clean = 0.5 + 0.25 * np.sin(90 * rows * columns + phases) + 0.2 * (rows > 0.3 + 0.2 * columns)
    noisy = clean + np.random.default_rng(0).normal(0, 0.1, clean.shape)
    return noisy.clip(0, 1), clean


@pytest.mark.parametrize("dtype", ["f8", "f4", "u1", "u2", "i2"])
def test_psnr_matches_scikit_image(dtype):
    peak = 1 if dtype[0] == "f" else np.iinfo(dtype).max
    noisy, clean = ((peak * image).astype(dtype) for image in scene((150, 131)))
    span = 2 * peak + 1 if dtype == "i2" else peak
    expected = [
        peak_signal_noise_ratio(clean[..., c], noisy[..., c], data_range=span) for c in range(3)
    ]
    assert psnr(noisy, clean) == pytest.approx(expected, abs=1e-4)
    assert psnr(noisy[..., 0], clean[..., 0]) == pytest.approx(expected[0], abs=1e-4)
    whole = peak_signal_noise_ratio(clean, noisy, data_range=span)
    assert cpsnr(noisy, clean) == pytest.approx(whole, abs=1e-4)


@pytest.mark.parametrize(("dtype", "channels"), [("u1", 3), ("f4", 5)])
def test_psnr_keeps_any_number_of_channels_apart(dtype, channels, kernels):
    noisy, clean = np.random.default_rng(0).integers(0, 256, (2, 93, 97, channels))
    squares = (noisy - clean) ** 2 / 255**2
    pair = [kernels.asarray(image, dtype) for image in (noisy, clean)]
    assert psnr(*pair, 255) == pytest.approx(-10 * np.log10(squares.mean(axis=(0, 1))), abs=1e-5)
    assert cpsnr(*pair, 255) == pytest.approx(-10 * np.log10(squares.mean()), abs=1e-5)


def test_the_largest_error_of_bytes_does_not_overflow():
    black = np.zeros((3000, 3001), np.uint8)
    assert cpsnr(black, ~black) == pytest.approx(0, abs=1e-9)


@given(st.tuples(st.integers(11, 90), st.integers(11, 90)) | st.just((57, 1100)))
def test_ssim_matches_scikit_image(shape):
    noisy, clean = scene(shape)
    wang = {"data_range": 1, "gaussian_weights": True, "use_sample_covariance": False}
    expected = structural_similarity(noisy, clean, channel_axis=-1, **wang)
    assert ssim(noisy, clean) == pytest.approx(expected, abs=1e-10)
    assert ssim(noisy.astype("f4"), clean.astype("f4")) == pytest.approx(expected, abs=1e-6)
    expected = structural_similarity(noisy[..., 0], clean[..., 0], **wang)
    assert ssim(noisy[..., 0], clean[..., 0]) == pytest.approx(expected, abs=1e-10)


# What piq 0.8.0 gives in float64. The last shape is large enough to be shrunk.
@pytest.mark.parametrize(
    ("shape", "luminance", "colour", "red"),
    [
        ((64, 96), 0.8780557, 0.8573191, 0.8493775),
        ((45, 31), 0.9233914, 0.9024900, 0.9062637),
        ((391, 402), 0.9280378, 0.9206572, 0.8924112),
    ],
)
def test_fsim_matches_piq(shape, luminance, colour, red):
    noisy, clean = scene(shape)
    assert fsim(noisy, clean) == pytest.approx(luminance, abs=2e-6)
    assert fsimc(noisy, clean) == pytest.approx(colour, abs=2e-6)
    assert fsim(noisy[..., 0], clean[..., 0]) == pytest.approx(red, abs=2e-6)
    assert fsimc(noisy[..., 0], clean[..., 0]) == pytest.approx(red, abs=2e-6)


@each_metric
@pytest.mark.parametrize("image", [scene((20, 24))[0], np.zeros((20, 24)), np.ones((20, 24, 3))])
def test_equal_images_score_best(metric, image):
    assert metric(image, image) == pytest.approx(np.inf if "psnr" in metric.__name__ else 1)


@each_metric
def test_units_and_layout_do_not_matter(metric):
    noisy, clean = ((255 * image).astype(np.uint8) for image in scene((30, 41)))
    expected = pytest.approx(metric(noisy / 255, clean / 255), rel=1e-5)
    assert metric(noisy, clean) == expected
    assert metric(noisy.astype(">f4"), np.asfortranarray(clean)) == expected
    assert metric(noisy.transpose(2, 0, 1), clean.transpose(2, 0, 1)) == expected
    assert metric(noisy * np.float32(1e-25), clean * np.float32(1e-25), 255e-25) == expected


@each_metric
def test_on_a_device(metric, kernels):
    noisy, clean = scene((30, 41))
    expected = pytest.approx(metric(noisy, clean), rel=1e-5)
    assert metric(kernels.asarray(noisy), kernels.asarray(clean)) == expected
    assert metric(noisy, kernels.asarray(clean)) == expected


@each_metric
def test_bad_input_is_named(metric):
    noisy, clean = scene((16, 16))
    with pytest.raises(ValueError, match="differ in shape"):
        metric(noisy[1:], clean)
    with pytest.raises(ValueError, match="data_range is needed"):
        metric(noisy.astype("u1"), clean.astype("u2"))
    with pytest.raises(ValueError, match="data_range must be positive"):
        metric(noisy, clean, 0)
    with pytest.raises(TypeError, match="not a file name"):
        metric("out.png", clean)
    clean[15, 0, 2] = np.inf
    with pytest.raises(ValueError, match=r"reference holds inf at \(15, 0, 2\)"):
        metric(noisy, clean)


@each_metric
def test_a_nan_in_the_last_corner_of_a_large_image_is_found(metric):
    clean = np.zeros((391, 403, 3), np.float32)  # FSIM's blocks leave out its last row and column
    noisy = clean.copy()
    noisy[-1, -1, -1] = np.nan
    with pytest.raises(ValueError, match=r"image holds nan at \(390, 402, 2\)"):
        metric(noisy, clean)


def test_images_that_a_metric_cannot_score_are_refused():
    with pytest.raises(ValueError, match="at least 11×11"):
        ssim(np.ones((10, 40)), np.ones((10, 40)))
    with pytest.raises(ValueError, match="grey or RGB"):
        fsim(np.ones((20, 20, 4)), np.ones((20, 20, 4)))
