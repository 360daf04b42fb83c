"""What `demosaic` does for every method, shown with one that is simple enough to reason about."""

import io
import itertools
import pickle
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lpdip
from lpdip import CFA, Noise, demosaic, mosaic
from lpdip.methods.protocol import Layout
from lpdip.pipeline import tiling

RGB = np.random.default_rng(0).random((70, 90, 3), np.float32)
RAW = mosaic(RGB, "xtrans")


@dataclass(frozen=True)
class Box:
    """The mean of each colour's readings in a 5×5 window, plus a random offset for each tile."""

    offset: float = 0
    side: int = 256
    bytes_per_pixel: int = 100
    steps: int = 2

    def layout(self, mosaic):
        margin, blend = (8, True) if self.offset else (2, False)
        return Layout(self.side, margin, self.bytes_per_pixel, blend=blend, preparation=100)

    def prepare(self, mosaic, kernels, rng, report):
        report(1, 1)
        return self.restore

    def restore(self, tile, kernels, rng, report):
        def box(planes):
            padded = kernels.xp.pad(planes, ((2, 2), (2, 2), (0, 0)))
            rows = sum(padded[i : i + tile.shape[0]] for i in range(5))
            return sum(rows[:, i : i + tile.shape[1]] for i in range(5))

        rgb = box(tile.readings[..., None] * tile.responses) / box(tile.responses**2).clip(1e-9)
        rgb += self.offset * rng.uniform(-1, 1)
        for step in range(self.steps):
            report(step + 1, self.steps, lambda: rgb)
        return rgb


@dataclass(frozen=True)
class Spy(Box):
    """Keeps the tiles that it is given."""

    def restore(self, tile, kernels, rng, report):
        self.__dict__.setdefault("tiles", []).append(tile)
        return super().restore(tile, kernels, rng, report)


def boxed(raw=RAW, cfa="xtrans", method=None, **options):
    return demosaic(raw, cfa, method or Box(), **{"sigma": 0, "rng": 0, "device": "cpu"} | options)


def test_import_is_light_and_every_name_resolves():
    code = "import sys, lpdip; print(*{'numba', 'numpy', 'scipy', 'cupy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
    assert all(getattr(lpdip, name) for name in lpdip.__all__)
    assert not hasattr(lpdip, "demosaik")


@pytest.mark.parametrize(("dtype", "result"), [("u2", "f4"), ("f2", "f4"), (">f8", "f8")])
def test_results_are_floats_in_the_units_of_the_input(dtype, result):
    rgb = boxed(mosaic(np.full((12, 12, 3), (500, 2000, 30)), "xtrans").astype(dtype))
    assert rgb.dtype == result
    assert np.allclose(rgb, (500, 2000, 30))


@pytest.mark.parametrize(("unit", "response"), [(1e-60, 1), (4095, 1), (1e60, 1), (1, 80)])
def test_methods_see_the_same_whatever_the_units(unit, response):
    plain, scaled, size = Spy(), Spy(), unit * response
    cfa = CFA(response * CFA("xtrans").weights((6, 6)))
    expected = boxed(method=plain, sigma=Noise(0.1, 0.01))
    rgb = boxed(RAW.astype(float) * size, cfa, scaled, sigma=Noise(0.1 * size, 0.01 * size))
    assert np.allclose(rgb / unit, expected, atol=1e-6)
    for name in ("readings", "present", "responses", "sigma", "gain"):
        assert np.allclose(*(getattr(spy.tiles[0], name) for spy in (plain, scaled)), atol=1e-6)


def test_a_hot_pixel_does_not_set_the_working_units():
    raw, spy = RAW.copy(), Spy()
    raw[5, 5] = 1e6
    boxed(raw, method=spy)
    assert np.quantile(spy.tiles[0].readings, 0.99) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("background", [0, 1e-17])
def test_a_lone_light_on_black_is_not_taken_for_a_fill_value(background):
    raw = np.full((600, 600), float(background))
    raw[300, 300] = 1
    assert boxed(raw).max() > 0.05


def test_noise_far_above_the_readings_does_not_overflow():
    spy = Spy()
    boxed(method=spy, sigma=1e30)
    assert spy.tiles[0].sigma.max() == 1


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38, np.ma.masked], ids=str)
def test_bad_readings_are_missing(value):
    raw, spy = np.ma.array(np.full((12, 12), 7, np.float32)), Spy()
    raw[4, 5] = value
    assert np.allclose(boxed(raw, method=spy), 7)
    assert spy.tiles[0].readings[4, 5] == 0
    assert np.argwhere(~spy.tiles[0].responses.any(axis=2)).tolist() == [[4, 5]]


def test_memory_layout_does_not_matter_and_the_input_is_kept():
    expected, frozen = boxed(sigma=None), RAW.copy()
    frozen.flags.writeable = False
    strided, reversed_twice = np.repeat(RAW, 2, axis=1)[:, ::2], RAW[::-1].copy()[::-1]
    others = np.asfortranarray(RAW), RAW.astype(">f4"), RAW[None], RAW[..., None]
    for raw in (frozen, strided, reversed_twice, *others):
        assert np.array_equal(boxed(raw, sigma=None), expected)
        assert np.array_equal(raw.squeeze(), frozen)


@pytest.mark.parametrize("cfa", ["xtrans", CFA.random(RAW.shape, rng=0)], ids=str)
@pytest.mark.parametrize("tile", [8, 50, 64])
def test_tiles_with_margins_join_exactly(cfa, tile):
    assert np.array_equal(boxed(cfa=cfa, tile=tile), boxed(cfa=cfa))


def test_tiles_share_one_noise_estimate():
    spy = Spy()
    boxed(RAW * np.linspace(0, 1, 90), method=spy, sigma=None, tile=24)
    assert len(spy.tiles) == 12
    assert len({(tile.sigma.max(), tile.gain.max()) for tile in spy.tiles}) == 1


def test_tiles_that_disagree_are_blended():
    rgb = boxed(np.ones((70, 90)), method=Box(offset=1), tile=24)
    assert np.ptp(rgb) > 1
    # The steepest that a raised cosine takes a step of 2 over twice the margin.
    assert max(abs(np.diff(rgb, axis=axis)).max() for axis in (0, 1)) <= np.pi / 16


@given(
    st.integers(1, 300), st.integers(8, 99), st.integers(0, 40), st.integers(1, 16), st.booleans()
)
def test_tiles_are_aligned_and_cover_each_pixel_once(length, side, margin, alignment, blend):
    cover = np.zeros(length)
    for piece in tiling.cut((length, 1), Layout(side, margin, 0, alignment, blend), side):
        span = piece.spans[0]
        cover[span.write] += span.fade if blend else 1
        assert span.read.start % alignment == 0
        assert span.length <= max(side, alignment) + 2 * (margin + alignment - 1)
        if not blend:
            assert span.read.start <= max(span.write.start - margin, 0)
            assert span.read.stop >= min(span.write.stop + margin, length)
    assert cover == pytest.approx(1)


def test_memory_is_the_result_and_one_tile():
    raw = np.zeros((1000, 1500), np.uint16)
    boxed()
    tracemalloc.start()
    rgb = boxed(raw, tile=128)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * rgb.nbytes


@pytest.mark.parametrize("shape", [(4000, 6000), (1001, 37), (130, 2999), (1, 1)])
@pytest.mark.parametrize(("margin", "unit"), [(64, 8), (5, 6), (0, 1)])
def test_automatic_tiles_are_alike_and_cover_the_image_with_their_margins(shape, margin, unit):
    pieces = tiling.cut_alike(shape, Layout(896, margin, 0, unit), pixels=500_000)
    assert max(piece.pixels for piece in pieces) <= 500_000
    for axis, length in enumerate(shape):
        spans = list({p.spans[axis].write.start: p.spans[axis] for p in pieces}.values())
        assert [span.write.start for span in spans] + [length] == [0] + [
            s.write.stop for s in spans
        ]
        assert len({-(-span.length // unit) for span in spans}) == 1
        for span in spans:
            assert span.read.start % unit == 0
            assert span.read.start <= max(span.write.start - margin, 0)
            assert min(span.write.stop + margin, length) <= span.read.stop <= length


def test_tiles_shrink_to_fit_the_device_or_the_job_is_refused(kernels, monkeypatch):
    monkeypatch.setattr(type(kernels), "free_bytes", lambda _: 2**20 * 100)
    spy = Spy(bytes_per_pixel=20_000)
    assert np.allclose(boxed(method=spy, device=kernels.device), boxed(), atol=1e-6)
    assert len(spy.tiles) > 1
    with pytest.raises(MemoryError, match=r"tile of 70×90 pixels needs 121 MiB .* 100 MiB is free"):
        boxed(method=spy, device=kernels.device, tile=90)
    with pytest.raises(MemoryError, match=r"a tile of .* needs [\d,]+ MiB"):
        boxed(method=Box(bytes_per_pixel=10**6), device=kernels.device)


def test_oversized_mosaics_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="the limit is 1,073,741,824"):
        boxed(np.broadcast_to(np.uint8(1), (40_000, 40_000)))
    monkeypatch.setattr(type(lpdip.checks.kernels_beside(RAW)), "free_bytes", lambda _: 2**30)
    with pytest.raises(ValueError, match="the result needs 4,578 MiB of memory on cpu"):
        boxed(np.broadcast_to(np.uint8(1), (20_000, 20_000)))


@pytest.mark.parametrize("method", [Box(), Box(offset=0.1)])
def test_arrays_come_back_where_they_were(method, kernels):
    expected, raw = boxed(method=method, tile=40), kernels.asarray(RAW)
    with ThreadPoolExecutor(2) as pool:
        for options in (
            {"device": "auto"},
            {"device": "cpu"},
            {"device": "auto", "executor": pool},
        ):
            rgb = boxed(raw, method=method, tile=40, **options)
            assert type(rgb) is type(raw)
            assert np.allclose(kernels.to_host(rgb), expected, atol=1e-6)
    assert np.allclose(boxed(method=method, tile=40, device=kernels.device), expected, atol=1e-6)


@pytest.mark.cuda
def test_an_image_on_a_gpu_is_not_copied_to_the_host(monkeypatch):
    try:
        kernels = lpdip.checks.open_kernels("cuda")
    except ValueError as error:
        pytest.skip(str(error))
    raw, copied, to_host = kernels.asarray(RAW), [], type(kernels).to_host
    monkeypatch.setattr(type(kernels), "to_host", lambda k, a: copied.append(a) or to_host(k, a))
    assert type(boxed(raw, device="auto", sigma=None, tile=40)) is type(raw)
    assert 0 < sum(array.size for array in copied) < RAW.size / 2  # statistics of the noise


class Pickling(ThreadPoolExecutor):
    """Sends work as a cluster would, and notes its size."""

    largest = 0

    def submit(self, function, *arguments):
        message = pickle.dumps((function, arguments), protocol=5)
        self.largest = max(self.largest, len(message))
        function, arguments = pickle.loads(message)
        return super().submit(function, *arguments)


def test_an_executor_gives_the_same_bits_and_is_sent_only_tiles(monkeypatch):
    monkeypatch.setattr("lpdip.pipeline.workers.PIXELS_IN_FLIGHT", 3000)
    job = {"cfa": CFA.random(RAW.shape, rng=0), "method": Box(offset=1), "tile": 16}
    steps = []
    with Pickling(3) as pool:
        assert np.array_equal(boxed(**job, executor=pool, callback=steps.append), boxed(**job))
    assert pool.largest < RAW.nbytes / 3
    assert steps[-1].fraction == 1
    assert not np.array_equal(boxed(**job, rng=1), boxed(**job))


def test_an_interrupt_stops_the_tiles_on_an_executor():
    first, started = threading.Lock(), []

    class Endless(Box):
        def restore(self, tile, kernels, rng, report):
            started.append(tile)
            if first.acquire(blocking=False):
                return tile.responses
            for step in range(3000):
                report(step, 3000)
                threading.Event().wait(0.01)
            started.append("never stopped")

    def interrupt(step):
        if step.image() is not None:
            raise KeyboardInterrupt

    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        boxed(method=Endless(), tile=16, executor=pool, callback=interrupt)
    assert len(started) <= 2


@pytest.mark.parametrize("steps", [0, 3])
def test_the_callback_sees_each_step_in_the_units_of_the_input(steps):
    seen = []
    rgb = boxed(
        255 * RAW, method=Box(steps=steps), tile=70, callback=lambda s: seen.append((s, s.image()))
    )
    counts = [(i + 1, steps) for i in range(steps)] or [(1, 1)]
    assert [(step.step, step.total) for step, _ in seen] == [(1, 1), *counts, *counts]
    assert all(a.fraction < b.fraction for (a, _), (b, _) in itertools.pairwise(seen))
    assert seen[0][1] is None
    last, image = seen[-1]
    assert last.fraction == 1
    assert np.allclose(image[:, 2:], rgb[last.region][:, 2:])


@pytest.mark.parametrize(("progress", "terminal"), [(True, True), (True, False), (False, True)])
def test_progress_is_drawn_only_on_a_terminal(progress, terminal, monkeypatch, capsys):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    boxed(tile=24, progress=progress)
    drawn = stream.getvalue()
    assert ("100%" in drawn and "left" in drawn) if progress and terminal else not drawn
    assert not capsys.readouterr().out


def test_a_result_that_is_not_finite_is_an_error():
    with pytest.raises(RuntimeError, match="diverged"):
        boxed(method=Box(offset=np.inf))


class Unreachable(Box):
    def prepare(self, *_):
        raise AssertionError("the work began")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"raw": RGB}, "not a mosaic.*`lpdip mosaic`"),
        ({"raw": RGB.transpose(2, 0, 1)}, "not a mosaic"),
        ({"raw": RAW[0]}, r"raw must be a mosaic of shape \(height, width\)"),
        ({"raw": RAW[:0]}, "raw is empty"),
        ({"raw": RAW * 1j}, "raw must be an array of real numbers"),
        ({"raw": None}, "raw must be an array of real numbers, not NoneType"),
        ({"raw": [[1, 2], [3]]}, "raw is not a rectangular array"),
        ({"raw": "IMG_1.CR2"}, "not a file name"),
        ({"raw": RAW * np.nan}, "no finite reading"),
        ({"raw": RAW[:1, :1]}, "too small for the array"),
        ({"raw": RAW[:1], "cfa": "RGGB"}, "too small for the array"),
        ({"cfa": "RWWW"}, "three independent filters"),
        ({"cfa": "BG"}, "OpenCV"),
        ({"method": "magic"}, "method must be one of pretrained, vdip"),
        ({"method": Box}, "method must be a name, or settings"),
        ({"sigma": -1}, "sigma"),
        ({"sigma": Noise(1, (1, 2))}, "gain has 2 values"),
        ({"rng": "seed"}, "rng"),
        ({"device": "gpu"}, "device"),
        ({"device": "cuda:99"}, "device 'cuda:99' is unavailable"),
        ({"tile": 0}, "tile"),
        ({"tile": 64.5}, "tile"),
        ({"callback": 3}, "callback"),
        ({"executor": 4}, "executor"),
    ],
)
def test_bad_arguments_are_named_before_any_work(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        boxed(**{"method": Unreachable()} | arguments)
