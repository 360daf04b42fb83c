import math
import tracemalloc

import numpy as np
import pytest

from lpdip import denoise_tvp, total_variation
from lpdip.tv import ConvergenceWarning
from lpdip.tv.rof.solver import solve
from lpdip_kernels import open_kernels
from tests.reference import tv as reference

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ORDERS = [1, 1.02, 1.5, 2, 3, 40, math.inf]


def noisy(shape, dtype=np.float64):
    """A bright corner in noise."""
    clean = np.indices(shape).sum(axis=0) < sum(shape) / 2.5
    return (clean + np.random.default_rng(0).normal(0, 0.15, shape)).astype(dtype)


def rms(values):
    return math.sqrt(np.mean(np.square(values, dtype=float)))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("shape", [(30,), (5, 6), (3, 3, 4)])
@pytest.mark.parametrize("p", ORDERS)
def test_agrees_with_a_conic_solver(shape, p):
    pytest.importorskip("cvxpy")
    image, ndim = noisy(shape), len(shape)
    spacing, skew = np.array([1, 0.7, 2][:ndim]), np.array([0.5, 0.2, 0.3][:ndim])
    exact = reference.minimiser(image, 0.4, p, skew ** (1 / p) / spacing)
    assert abs(denoise_tvp(image, 0.4, p, spacing, skew, tol=1e-6) - exact).max() < 1e-5


def test_agrees_with_scikit_image_in_four_dimensions():
    from skimage.restoration import denoise_tv_chambolle

    image = noisy((3, 4, 3, 5), np.float32)
    theirs = denoise_tv_chambolle(image.astype(float), 0.05, eps=0, max_num_iter=1500)
    assert rms(denoise_tvp(image, 0.1, tol=3e-4) - theirs) < 3e-4


@pytest.mark.parametrize(
    ("shape", "dtype", "alpha", "p"),
    [
        ((17, 23), np.float32, 0.3, 2),
        ((17, 23), np.float32, 0.3, 1.3),
        ((47, 49), np.float32, 1.5, 1),  # starts from a coarser grid
        ((5, 1, 6, 7), np.float64, 0.3, math.inf),
        ((1, 200), np.float64, 0.3, 2),
    ],
)
def test_the_proved_distance_and_gap_hold(kernels, shape, dtype, alpha, p):
    image = noisy(shape, dtype)
    u, info = denoise_tvp(kernels.asarray(image), alpha, p, tol=3e-3, full_output=True)
    assert (type(u), u.dtype, u.shape) == (type(kernels.asarray(image)), dtype, shape)
    u, dual = kernels.to_host(u).astype(float), kernels.to_host(info.state[1])[0].astype(float)
    exact = denoise_tvp(image, alpha, p, tol=3e-4, device="cpu")
    assert rms(u - exact) <= info.distance + 3e-4 * (info.iterations > 0) + 1e-12
    assert info.distance <= 3e-3 and info.converged
    # Any feasible field bounds the minimum from below.
    assert reference.norm(dual, reference.conjugate(p)).max() <= 1 + 1e-6
    v = image + reference.divergence(dual, [alpha / 2] * len(shape))
    lowest = (image.astype(float) ** 2 - v**2).sum()
    excess = ((u - image) ** 2).sum() + alpha * total_variation(u, p) - lowest
    assert -1e-9 <= excess <= info.gap + 1e-9


@pytest.mark.parametrize("alpha", [0.2, 3000])  # plateaus within a halo, and far longer
def test_a_long_signal_is_exact_across_its_segments(device, alpha):
    signal = noisy((70_000,))
    u = denoise_tvp(signal, alpha, device=device)
    dual, jumps = np.cumsum(u - signal)[:-1] / (alpha / 2), np.diff(u)
    assert abs(dual).max() < 1 + 1e-8
    np.testing.assert_allclose(
        dual[abs(jumps) > 1e-12], np.sign(jumps[abs(jumps) > 1e-12]), atol=1e-8
    )


def test_a_problem_does_not_depend_on_its_batch(kernels):
    images = kernels.asarray([noisy((9, 11)), 50 * noisy((9, 11))[::-1]], np.float32)
    problems = [(0.2, 2, 2e-3, 0), (0, 2, 1e-3, 1), (20, 1.5, 0.3, 1), (1e9, 1, 1e-2, 0)]
    alpha, p, tol, source = zip(*problems, strict=True)
    together = solve(kernels, images, alpha, p, tol, source=source)
    assert together.converged.all()
    for row, (*settings, source) in enumerate(problems):
        alone = solve(kernels, images, *settings, source=source)
        assert np.array_equal(kernels.to_host(alone.u)[0], kernels.to_host(together.u)[row])
        assert alone.iterations[0] == together.iterations[row]


def test_a_warm_start_saves_iterations_and_is_left_alone(device):
    image, options = noisy((20, 20), np.float32), {"device": device, "full_output": True}
    earlier = denoise_tvp(image, 0.3, 2, **options)[1]
    before = [array.copy() for array in earlier.state]
    cold, cold_info = denoise_tvp(image, 0.31, 1.9, **options)
    warm, warm_info = denoise_tvp(image, 0.31, 1.9, start=earlier, **options)
    assert warm_info.iterations < cold_info.iterations
    assert rms(warm - cold) <= 2 * cold_info.tol
    assert all((a == b).all() for a, b in zip(before, earlier.state, strict=True))


@pytest.mark.parametrize("max_iter", [1, 2])
def test_a_start_from_a_larger_ball_still_gives_a_proof(max_iter):
    image = noisy((20, 20))
    start = denoise_tvp(image, 0.3, 1, full_output=True)[1]
    with pytest.warns(ConvergenceWarning):
        u, info = denoise_tvp(
            image, 0.3, math.inf, max_iter=max_iter, start=start, full_output=True
        )
    assert reference.norm(info.state[1][0], 1).max() <= 1 + 1e-12
    assert rms(u - denoise_tvp(image, 0.3, math.inf, tol=1e-4)) <= info.distance


def test_float32_goes_on_in_float64_to_prove_a_small_tol():
    image = noisy((12, 12), np.float32)
    u = denoise_tvp(image, 0.2, tol=2e-6)
    assert u.dtype == np.float32
    assert rms(u - denoise_tvp(image.astype(float), 0.2, tol=5e-7)) < 2.5e-6


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("alpha", [0, 1e-300, 1e-15, 1e-13, 1e-7, 1e-6, 1e-4, 30, 1e4, 1e300])
def test_any_alpha_converges_by_default(alpha, dtype):
    image = noisy((20, 30), dtype)
    u, info = denoise_tvp(image, alpha, full_output=True)
    if alpha < 1:
        assert rms(u - image) <= (2 * alpha + info.tol if alpha else 0)
    else:
        assert rms(u - image.mean()) <= info.tol


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        (np.float32, 255, 0),
        (np.float32, 1, 1000),
        (np.float32, 1e-30, 0),
        (np.float32, 2e38, 0),
        (np.float64, 1e-300, 0),
        (np.float64, 1e308, 0),
    ],
)
def test_units_do_not_matter(dtype, scale, offset):
    image = noisy((20, 30))
    u = denoise_tvp((scale * image + offset).astype(dtype), scale * 0.2)
    assert rms((u.astype(float) - offset) / scale - denoise_tvp(image, 0.2)) < 1e-3


@pytest.mark.parametrize("hot", [1e4, 1e6, 1e9])
def test_a_hot_pixel_does_not_loosen_the_rest(hot):
    image = noisy((20, 30), np.float32)
    image[5, 5] = 100  # the neighbours feel only its sign
    expected = denoise_tvp(image, 0.2, tol=1e-3)
    image[5, 5] = hot
    difference = denoise_tvp(image, 0.2) - expected
    difference[5, 5] = 0
    assert rms(difference) < 3e-3


def test_storage_does_not_matter():
    image = (100 * noisy((20, 30)) + 70).astype(np.uint8)
    expected = denoise_tvp(image.astype(np.float32), 20)
    read_only = np.broadcast_to(image.astype(np.float32), image.shape)
    forms = image, image.astype(">u2"), image.astype(">f4"), image.astype(np.float16), read_only
    for form in (*forms, np.asfortranarray(image), image[::-1].copy()[::-1]):
        u = denoise_tvp(form, 20)
        assert u.dtype == np.float32 and np.array_equal(u, expected)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_channels_are_separate(axis):
    channels = [noisy((9, 8), np.float32), np.full((9, 8), 0.1, np.float32)]
    channels.append(1 - channels[0][::-1])
    expected = np.stack([denoise_tvp(channel, 0.2, tol=1e-3) for channel in channels], axis)
    assert np.array_equal(
        denoise_tvp(np.stack(channels, axis), 0.2, channel_axis=axis, tol=1e-3), expected
    )


@pytest.mark.parametrize("shape", [(1,), (1, 1), (2, 2), (5, 7), (2, 200), (200, 2)])
def test_small_shapes_keep_their_mean_and_constants_stay(shape):
    image = noisy(shape)
    assert denoise_tvp(image, 0.3).mean() == pytest.approx(image.mean())
    for value in (0.0, 0.1):
        assert np.array_equal(denoise_tvp(np.full(shape, value), 1), np.full(shape, value))


@pytest.mark.parametrize(("options", "iterations"), [({"max_iter": 5}, 4), ({"max_iter": 1}, 0)])
def test_stopping_short_warns(options, iterations):
    with pytest.warns(ConvergenceWarning, match=f"after {iterations} iterations"):
        _, info = denoise_tvp(noisy((20, 20)), 1, full_output=True, **options)
    assert not info.converged and info.distance > info.tol


def test_a_tol_beyond_the_type_warns():
    with pytest.warns(ConvergenceWarning, match="float32"):
        denoise_tvp(noisy((3, 3), np.float32), 0.2, tol=1e-12)


@pytest.mark.parametrize("shape", [(2, 130), (130, 2), (3, 1, 130)])
def test_a_short_first_axis_changes_nothing(kernels, shape):
    image, spacing = noisy(shape, np.float32), np.array([1, 0.7, 2][: len(shape)])
    options = {"spacing": spacing, "tol": 5e-3, "full_output": True}
    u, info = denoise_tvp(kernels.asarray(image), 0.3, **options)
    u, dual = kernels.to_host(u), kernels.to_host(info.state[1])[0]
    assert rms(u - image - reference.divergence(dual, 0.15 / spacing)) < 0.01
    assert reference.norm(dual, 2).max() <= 1 + 1e-6
    again = denoise_tvp(image, 0.3, start=info, **options)[0]
    assert again.flags.c_contiguous and rms(again - u) < 0.01


def test_slabs_change_nothing(monkeypatch):
    image = np.dstack([noisy((20, 30)), 5 - noisy((20, 30))[::-1]]).astype(np.float32)
    expected = denoise_tvp(image, 0.2, channel_axis=-1)
    monkeypatch.setattr("lpdip.strips.STRIP_VALUES", 40)
    np.testing.assert_allclose(denoise_tvp(image, 0.2, channel_axis=-1), expected, atol=1e-5)


def test_the_share_done_rises_to_one():
    shares = []
    denoise_tvp(noisy((20, 30), np.float32), 1, callback=shares.append)
    assert shares == sorted(shares) and 0 < shares[0] < 0.5 and shares[-1] == 1


def test_a_finish_in_float64_takes_eight_images_and_a_few_rows():
    image = noisy((2000, 256), np.float32)
    denoise_tvp(image[:12, :12], 0.01, 1, tol=1e-6)  # compiles
    tracemalloc.start()
    try:
        assert denoise_tvp(image, 0.01, 1, tol=1e-6, full_output=True)[1].converged
        assert 8 < tracemalloc.get_traced_memory()[1] / image.nbytes < 8.5
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("alpha", "channels"), [(0.2, 1), (3, 1), (3, 3)])
def test_peak_memory_is_within_eight_images(alpha, channels):
    image = np.dstack([noisy((256, 256), np.float32)] * channels)
    denoise_tvp(image[:64, :64], alpha, channel_axis=-1)  # compiles
    tracemalloc.start()
    try:
        denoise_tvp(image, alpha, channel_axis=-1)
        assert tracemalloc.get_traced_memory()[1] <= 8 * image.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"p": 0.5}, ValueError, "p must be at least 1"),
        ({"p": math.nan}, ValueError, "p must"),
        ({"p": "2"}, TypeError, "p must"),
        ({"alpha": -1}, ValueError, "alpha must"),
        ({"alpha": math.inf}, ValueError, "alpha must"),
        ({"alpha": math.nan}, ValueError, "alpha must"),
        ({"alpha": [1, 2]}, ValueError, "alpha must be one number or one for each of 1"),
        ({"alpha": "12"}, TypeError, "alpha must"),
        ({"colour": True}, ValueError, "needs a channel_axis"),
        ({"colour": "no"}, TypeError, "colour must"),
        ({"sigma": 0.1}, ValueError, "one or the other"),
        ({"weights": [1, 1]}, ValueError, "weights must have the image's shape"),
        ({"weights": -np.eye(2)}, ValueError, "weights must not be negative"),
        ({"weights": np.full((2, 2), math.nan)}, ValueError, "weights holds nan"),
        ({"weights": np.zeros((2, 2))}, ValueError, "no pixel"),
        ({"image": [[0, math.nan], [math.inf, 2]]}, ValueError, r"image holds inf at \(1, 0\)"),
        ({"image": [[0, -math.inf], [math.inf, 2]]}, ValueError, r"holds -inf at \(0, 1\)"),
        ({"callback": 3}, TypeError, "callback"),
        ({"image": np.ma.masked_equal([2, 2], 2)}, ValueError, "no pixel"),
        ({"image": np.zeros((0, 3))}, ValueError, "image is empty"),
        ({"image": 3.0}, ValueError, "at least one axis"),
        ({"image": np.ones(3, complex)}, TypeError, "real numbers"),
        ({"spacing": 0}, ValueError, "spacing must be positive"),
        ({"spacing": (1, 1, 1)}, ValueError, "spacing needs one value"),
        ({"skew": (1, -1)}, ValueError, "skew must be positive"),
        ({"channel_axis": 2}, ValueError, "channel_axis"),
        ({"channel_axis": True}, TypeError, "channel_axis"),
        ({"tol": 0}, ValueError, "tol must"),
        ({"max_iter": 0}, ValueError, "max_iter must"),
        ({"start": np.zeros((2, 2))}, TypeError, "start must"),
        ({"device": "tpu"}, ValueError, "device must"),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match=message):
        denoise_tvp(**{"image": np.eye(2), "alpha": 1} | options)


@pytest.mark.parametrize("p", [1.1, 1.5, 8])
def test_a_start_from_an_easier_p_saves_iterations_and_changes_no_result(monkeypatch, p):
    noise = np.random.default_rng(0).normal(0, 0.1, (64, 64))
    image = np.float32(noise + pytest.importorskip("skimage.data").coins()[32:96, 16:80] / 255)
    u, info = denoise_tvp(image, 0.2, p, tol=1e-3, device="cpu", full_output=True)
    monkeypatch.setattr("lpdip.tv.rof.starts.EASY_ITERATIONS", 10**9)  # beyond max_iter, so skipped
    plain, slow = denoise_tvp(image, 0.2, p, tol=1e-3, device="cpu", full_output=True)
    # So small an image is judged only every 32 iterations, so the gain may show in the distance.
    assert (info.iterations, info.distance) < (slow.iterations, 0.8 * slow.distance)
    assert np.sqrt(np.mean((u - plain) ** 2)) < 1e-3


def test_an_easier_and_a_coarser_start_leave_each_other_alone():
    kernels, images = open_kernels("cpu"), np.float32([noisy((48, 48))])
    together = solve(kernels, images, [0.1, 3], 1.5, 5e-4, source=0)
    for row, alpha in enumerate([0.1, 3]):
        assert np.array_equal(solve(kernels, images, alpha, 1.5, 5e-4).u[0], together.u[row])
