import itertools
import math
import multiprocessing
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

from lpdip import executors, learn_tvp
from lpdip.tv.learning import assessment
from lpdip_kernels import open_kernels
from tests.tv.examples import COUNTEREXAMPLE, error_at, shape_of_norm, with_noise

DISC = with_noise(shape_of_norm(16, 2))


def test_the_search_passes_the_counterexamples_local_minimum():
    fit = learn_tvp(*COUNTEREXAMPLE, spacing=1 / 4)
    assert fit.alpha == pytest.approx(14, abs=0.02)
    assert fit.error == pytest.approx(10, abs=1e-4)
    assert (fit.p, fit.lower_bound, fit.skew, fit.sigma) == (2, None, None, None)


@pytest.mark.parametrize("seed", range(12))
def test_the_search_is_global_on_signals_with_several_minima(seed):
    rng = np.random.default_rng(seed)
    clean = COUNTEREXAMPLE[1] + rng.normal(0, 6, 4)
    noisy = COUNTEREXAMPLE[0]
    # The exact path: the ends move inwards until they meet their neighbours, and then the halves.
    alphas = np.linspace(0, 220, 4401)[:, None]
    ends, halves = noisy + alphas / 2 * [1, 0, 0, -1], [-4, -4, 104, 104]
    path = np.where(alphas < 24, ends, halves + np.minimum(alphas, 216) / 4 * [1, 1, -1, -1])
    least = np.sqrt(np.mean((path - clean) ** 2, axis=1)).min()
    assert learn_tvp(noisy, clean, p=1).error == pytest.approx(least, rel=1e-3)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_search_ends_on_the_kinked_errors_of_tiny_images():
    rng = np.random.default_rng(0)
    for shape in [(2,), (5,), (8,), (30,), (2, 2), (1, 6), (5, 7), (2, 9)] * 3:
        noisy = rng.normal(size=shape) * rng.choice([1, 5], shape)
        clean = noisy * rng.random() + rng.normal(size=shape) * rng.choice([0.1, 1])
        fit = learn_tvp(noisy, clean)
        assert fit.solves <= 80
        assert fit.error == pytest.approx(error_at(noisy, clean, fit.alpha, fit.p, 1e-4), abs=1e-3)


def test_the_search_matches_a_dense_grid_within_80_solves():
    fit = learn_tvp(*DISC)
    grid = itertools.product(np.geomspace(0.1, 0.6, 14), [1, 1.25, 1.6, 2, 3, 6, math.inf])
    least = min(error_at(*DISC, alpha, p, tol=1e-4) for alpha, p in grid)
    assert 20 * math.log10(fit.error / least) < 0.01
    assert fit.error == pytest.approx(error_at(*DISC, fit.alpha, fit.p), rel=1e-3)
    assert len(fit.trials) - 1 == fit.solves <= 80


def test_p_follows_the_directions_of_the_edges():
    diagonal_waves = np.sin(np.indices((24, 24)).sum(axis=0) / 3) / 2
    assert learn_tvp(*with_noise(shape_of_norm(24, math.inf))).p < 1.2
    assert learn_tvp(*with_noise(diagonal_waves)).p > 2


def test_scheme_b_keeps_p_and_is_no_better_than_scheme_t():
    pair = with_noise(shape_of_norm(16, math.inf))
    fixed = learn_tvp(*pair, p=3)
    assert set(fixed.trials[:, 1]) == {fixed.p} == {3}
    assert learn_tvp(*pair).error < 0.9 * fixed.error


def test_the_learned_skew_smooths_along_stripes():
    pair = with_noise(np.ones((16, 1)) * np.random.default_rng(1).random(16))
    fit = learn_tvp(*pair, skew="learn")
    assert sum(fit.skew) == pytest.approx(1) and fit.skew[0] > 0.9
    assert fit.error < 0.6 * learn_tvp(*pair).error
    assert fit.error == pytest.approx(error_at(*pair, fit.alpha, fit.p, skew=fit.skew), rel=2e-3)


def test_many_pairs_share_parameters_and_every_pixel_counts_alike():
    pairs = [DISC, with_noise(shape_of_norm(10, 1), seed=1), with_noise(DISC[1].T + 5, seed=2)]
    fit = learn_tvp(*zip(*pairs, strict=True))
    sums = [error_at(*pair, fit.alpha, fit.p) ** 2 * pair[0].size for pair in pairs]
    assert fit.error == pytest.approx(math.sqrt(sum(sums) / 612), rel=1e-3)


def test_channels_are_like_separate_images():
    noisy, clean = with_noise(np.stack([DISC[1], 1 - DISC[1]]))
    together = learn_tvp(noisy.transpose(1, 2, 0), clean.transpose(1, 2, 0), 2, channel_axis=-1)
    assert together == learn_tvp(list(noisy), list(clean), 2)


def test_a_volume_with_uneven_voxels():
    pair = with_noise(np.ones((5, 1, 1)) * shape_of_norm(8, 2))
    fit = learn_tvp(*pair, spacing=(3, 1, 1))
    errors = [error_at(*pair, k * fit.alpha, fit.p, spacing=(3, 1, 1)) for k in (1, 0.95, 1.05)]
    assert fit.error == pytest.approx(errors[0], rel=1e-3) and errors[0] == min(errors)


@pytest.mark.parametrize(("scale", "offset"), [(255, 0), (1, 1e6), (1e-200, 0), (1e200, 0)])
def test_results_are_in_the_images_units(scale, offset):
    plain, fit = learn_tvp(*DISC, 2), learn_tvp(*(scale * x + offset for x in DISC), 2)
    assert fit.alpha / scale == pytest.approx(plain.alpha, rel=0.01)
    assert fit.error / scale == pytest.approx(plain.error, rel=1e-3)


def test_integers_and_awkward_layouts_give_the_same_fit_and_are_untouched():
    noisy, clean = ((100 * x + 70).round() for x in DISC)
    expected, before = learn_tvp(noisy, clean, 2), noisy.copy()
    np.testing.assert_array_equal(noisy, before)
    odd = np.asfortranarray(noisy.astype(">f4"))
    odd.flags.writeable = False
    assert learn_tvp(odd, clean.astype(np.uint8), 2) == expected


@pytest.mark.filterwarnings("ignore:condition")
@pytest.mark.parametrize("height", [0.01, 0.03, 0.05, 0.1])
def test_a_narrow_dip_just_before_the_image_turns_flat_is_found(height):
    noisy, clean = np.array([-1.0, -1, 1, 1]), np.array([-1, 1, -1, 1]) / 2
    fit = learn_tvp(noisy, clean + height * noisy)
    assert fit.alpha == pytest.approx(4 * (1 - height), rel=0.01)


def test_a_flat_scene_is_smoothed_to_its_mean():
    noisy, clean = with_noise(np.ones((12, 12)))
    fit = learn_tvp(noisy, clean, epsilon=0.005)
    assert fit.error == pytest.approx(abs(noisy.mean() - 1), abs=1e-3)


def test_condition_2_33_is_explained_when_it_fails():
    with pytest.warns(UserWarning, match=r"\(2\.33\).*vary more.*alpha may be 0.*swapped"):
        assert learn_tvp(*DISC[::-1]).alpha == 0


@pytest.mark.filterwarnings("error")
def test_an_ordinary_pair_raises_no_warning():
    assert learn_tvp(*DISC).alpha > 0


@pytest.mark.filterwarnings("ignore:condition")
@pytest.mark.parametrize("image", [DISC[1], np.full((3, 4), 7.0), np.ones(1)])
@pytest.mark.parametrize("options", [{}, {"epsilon": 0.01}, {"search": "grid"}])
def test_a_noise_free_image_needs_no_smoothing(image, options):
    fit = learn_tvp(image, image, **options)
    assert (fit.alpha, fit.error) == (0, 0)


def test_pairs_in_different_units_are_noticed():
    with pytest.warns(UserWarning, match="same units"):
        learn_tvp(255 * (DISC[0] + 1), DISC[1] + 1, 2)


def test_a_fit_pickles():
    fit = learn_tvp(*COUNTEREXAMPLE)
    assert pickle.loads(pickle.dumps(fit)) == fit


def test_progress_goes_to_stderr_if_it_is_a_terminal(capsys, monkeypatch):
    learn_tvp(*COUNTEREXAMPLE, progress=True)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    learn_tvp(*COUNTEREXAMPLE, progress=True)
    out, err = capsys.readouterr()
    assert not out and "solves" in err


@pytest.fixture(params=["threads", "processes", "dask"])
def executor(request):
    if request.param == "dask":
        distributed = pytest.importorskip("distributed")
        options = {"processes": False, "n_workers": 2, "dashboard_address": None}
        with distributed.Client(host="127.0.0.1", protocol="tcp", **options) as client:
            yield client.get_executor()
    elif request.param == "processes":
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            yield pool
    else:
        with ThreadPoolExecutor(3) as pool:
            yield pool


def test_an_executor_gives_the_same_bits(executor, monkeypatch):
    monkeypatch.setattr(assessment, "MIN_JOB_PIXELS", 600)
    expected = learn_tvp(*DISC, epsilon=0.02)
    fit = learn_tvp(*DISC, epsilon=0.02, executor=executor)
    assert fit == expected
    np.testing.assert_array_equal(fit.trials, expected.trials)


def test_each_worker_chooses_its_own_device(monkeypatch):
    asked, opening = set(), executors.open_kernels
    monkeypatch.setattr(
        executors, "open_kernels", lambda name, _: asked.add(name) or opening("cpu")
    )
    with ThreadPoolExecutor(1) as pool:
        learn_tvp(*COUNTEREXAMPLE, executor=pool)
    assert asked == {"auto"}


def test_a_training_set_larger_than_a_batch_gives_the_same_fit(monkeypatch):
    noisy, clean = with_noise(np.stack([DISC[1]] * 3))
    expected = learn_tvp(noisy, clean, 2, channel_axis=0)
    monkeypatch.setattr(assessment, "MIN_JOB_PIXELS", 1)
    monkeypatch.setattr(assessment, "PIXELS_AT_A_TIME", 1)
    assert learn_tvp(noisy, clean, 2, channel_axis=0).error == pytest.approx(expected.error, 1e-3)


@pytest.mark.cuda
@pytest.mark.parametrize("with_clean", [True, False])
def test_a_gpu_learns_what_the_cpu_does(with_clean):
    noisy, clean = with_noise(shape_of_norm(6, math.inf), 0.2)
    options = {"epsilon": 0.05} if with_clean else {"sigma": 0.2, "rng": 0}
    expected = learn_tvp(noisy, clean if with_clean else None, device="cpu", **options)
    with open_kernels("cuda") as kernels:
        noisy, clean = kernels.asarray(noisy), kernels.asarray(clean)
    fit = learn_tvp(noisy, clean if with_clean else None, **options)
    assert fit.error == pytest.approx(expected.error, rel=0.02)
    assert not with_clean or fit.error - 0.05 <= fit.lower_bound <= expected.error


@pytest.mark.cuda
def test_a_gpu_works_through_an_executor_and_on_the_grid():
    options = {"spacing": 1 / 4, "search": "grid", "epsilon": 200, "device": "cuda"}
    with ThreadPoolExecutor(1) as pool:
        fit = learn_tvp(*COUNTEREXAMPLE, executor=pool, **options)
    assert fit == learn_tvp(*COUNTEREXAMPLE, **options)
    assert fit.alpha == 14


def test_more_than_memory_holds_is_refused():
    huge = np.broadcast_to(np.uint8(0), (10**6, 10**6))
    with pytest.raises(ValueError, match=r"crops.*MiB of memory"):
        learn_tvp(huge, huge)


IMAGE = np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"p": 0.5}, ValueError, "p must be at least 1"),
        ({"p": math.nan}, ValueError, "p must"),
        ({"noisy": np.where(IMAGE == 6, np.nan, IMAGE)}, ValueError, r"noisy.*\(1, 2\)"),
        ({"clean": [IMAGE, IMAGE + np.inf]}, ValueError, r"clean\[1\]"),
        ({"noisy": np.empty((0, 4))}, ValueError, "noisy is empty"),
        ({"noisy": []}, ValueError, "noisy is empty"),
        ({"noisy": IMAGE * 1j}, TypeError, "noisy"),
        ({"clean": IMAGE.T}, ValueError, r"noisy has shape \(3, 4\), but clean has shape \(4, 3\)"),
        ({"noisy": [IMAGE, IMAGE]}, ValueError, "2 and 1 images"),
        ({"noisy": [IMAGE, IMAGE[0]]}, ValueError, "as many axes"),
        ({"epsilon": 0}, ValueError, "epsilon must be positive"),
        ({"epsilon": "0.1"}, TypeError, "epsilon"),
        ({"epsilon": 1e-9}, ValueError, "epsilon=1e-09 is too small"),
        ({"epsilon": 0.1, "clean": None}, ValueError, "epsilon needs a clean image"),
        ({"search": "grid", "clean": None}, ValueError, "grid search needs a clean image"),
        ({"search": "random"}, ValueError, "search must be"),
        ({"sigma": 0.1}, ValueError, "sigma or clean"),
        ({"sigma": -1, "clean": None}, ValueError, "sigma must be"),
        ({"sigma": (1, 2), "clean": None}, ValueError, "sigma has 2 values"),
        ({"skew": "yes"}, ValueError, "skew must be"),
        ({"skew": (1, 0)}, ValueError, "skew must be positive"),
        ({"spacing": -1}, ValueError, "spacing"),
        ({"channel_axis": 2}, ValueError, "channel_axis"),
        ({"rng": "seed"}, TypeError, "rng"),
        ({"executor": 4}, TypeError, "executor"),
        ({"device": "tpu"}, ValueError, "device"),
    ],
)
def test_bad_input_is_refused_before_any_solve(options, error, message, monkeypatch):
    monkeypatch.delattr(assessment, "solve")
    with pytest.raises(error, match=message):
        learn_tvp(**{"noisy": IMAGE, "clean": IMAGE / 2} | options)
