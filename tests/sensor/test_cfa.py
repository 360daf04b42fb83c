import pickle

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from lpdip import CFA

SHAPE = (13, 17)
ARRAYS = [*map(CFA, CFA.NAMES), CFA.random(SHAPE, rng=0), CFA.random((3, 5), rng=0)]


@pytest.mark.parametrize(
    ("name", "colour"), [("RGGB", 0), ("GRBG", 1), ("GBRG", 1), ("bggr", 2)], ids=str
)
def test_bayer_names_start_at_the_top_left(name, colour):
    weights = CFA(name).weights((4, 6))
    assert (weights[0::2, 0::2] == np.eye(3)[colour]).all()
    assert ["RGB"[c] for c in weights[:2, :2].argmax(axis=2).flat] == list(name.upper())


@pytest.mark.parametrize(
    ("name", "period", "mean"),
    [
        ("xtrans", (6, 6), (8, 20, 8)),
        ("lukac", (4, 2), (1, 2, 1)),
        ("quad", (4, 4), (1, 2, 1)),
        ("nona", (6, 6), (1, 2, 1)),
        ("kodak-rgbw", (4, 4), (10, 12, 10)),
        ("hirakawa-a", (2, 4), (1, 1, 1)),
        ("hirakawa-b", (2, 4), (1, 2, 1)),
        ("CYGM", (2, 2), (2, 3, 2)),
    ],
)
def test_named_arrays(name, period, mean):
    assert CFA(name).tile.shape == period
    total = CFA(name).weights(period).sum(axis=(0, 1))
    assert total / total.sum() == pytest.approx(np.divide(mean, sum(mean)))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" rggb\n", "RG/GB"),
        ("rg gb", "RGGB"),
        ("R,G,G,B", "RGGB"),
        ("RGRG/GBGB", "RGGB"),
        ("X-Trans", "xtrans"),
        ("Kodak_RGBW", "WBWG/BWGW/WGWR/GWRW"),
        ("RRGGRRGGGGBBGGBB", "quad"),
        ([[(1, 0, 0), (0, 1, 1)], [(0, 1, 1), (0, 0, 1)]], "RC/CB"),
    ],
)
def test_spellings(typed, meant):
    assert CFA(typed) == CFA(meant)
    assert hash(CFA(typed)) == hash(CFA(meant))
    assert CFA(str(CFA(typed))) == CFA(meant)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("BG", "OpenCV's BG means RGGB"),
        ("BayerGR", "OpenCV's GR means GBRG"),
        ("RCCB", "write RWWB, and for cyan ones RC/CB"),
        ("rccc", "write RWWW"),
        ("G/G/R/B", "write GGRB, and for stripes GG/GG/RR/BB"),
        ("bayer", "unknown.*RGGB"),
        ("", "unknown"),
        ("RGB", "unknown"),
        ("RG/GBG", "different lengths"),
        (np.eye(2), r"\(height, width, bands\)"),
        (np.zeros((2, 2, 3)), "responds to nothing"),
        (np.full((2, 2, 3), np.nan), r"nan at \(0, 0, 0\)"),
        (None, "cfa must be"),
    ],
)
def test_bad_patterns_are_explained(pattern, message):
    with pytest.raises((ValueError, TypeError), match=message):
        CFA(pattern)


def test_own_responses_are_copied_and_tiled():
    tile = np.random.default_rng(0).random((17, 19, 3), np.float32)
    cfa, expected = CFA(tile), np.tile(tile, (2, 2, 1))[:30, :25]
    tile[:] = 0
    assert np.array_equal(cfa.weights((30, 25)), expected)
    assert pickle.loads(pickle.dumps(cfa)) == cfa != CFA("RGGB")


def test_filters_come_in_the_order_of_their_colours():
    assert np.array_equal(CFA("BGGR").filters, np.eye(3))
    gains = (0.5, 1, 0.6)
    assert np.array_equal(CFA(CFA("GBRG").weights((2, 2)) * gains).filters, np.diag(gains))
    assert CFA("kodak-rgbw").filters[3].tolist() == [1, 1, 1]


@pytest.mark.parametrize("cfa", ARRAYS, ids=str)
@given(st.slices(SHAPE[0]), st.slices(SHAPE[1]))
def test_an_array_is_sliced_like_its_mosaic(cfa, rows, columns):
    seen = cfa.weights(SHAPE)[rows, columns]
    assume(seen.size)
    part = cfa.for_shape(SHAPE)[rows, columns]
    assert np.array_equal(part.weights(seen.shape), seen)
    turned = np.rot90(seen)
    assert np.array_equal(part.T[::-1].weights(turned.shape), turned)


def test_only_flips_need_the_size():
    cfa = CFA("xtrans")
    assert np.array_equal(cfa[3:, 5:].weights((9, 9)), cfa.weights((12, 14))[3:, 5:])
    for key in (np.s_[::-1], np.s_[:, -3:], np.s_[:-1]):
        with pytest.raises(ValueError, match="for_shape"):
            cfa[key]
    with pytest.raises(TypeError, match="slices"):
        cfa[0, 0]


@pytest.mark.parametrize("ratio", [(1, 1, 1), (1, 2, 1)])
def test_random_arrays_keep_their_ratio_and_seed(ratio):
    cfa = CFA.random((24, 30), ratio, rng=3)
    assert cfa.weights((24, 30)).mean(axis=(0, 1)) == pytest.approx(np.divide(ratio, sum(ratio)))
    assert cfa == CFA.random((24, 30), ratio, rng=3) != CFA.random((24, 30), ratio, rng=4)
    assert cfa.shortest().tile.shape == (24, 30)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"shape": (4,)}, "shape"),
        ({"shape": (4, 0)}, "shape"),
        ({"shape": (4.5, 4)}, "shape"),
        ({"shape": (10**6, 10**6)}, "limit"),
        ({"shape": (4, 4), "ratio": (1, 0, 1)}, "ratio"),
        ({"shape": (4, 4), "rng": -1}, "rng"),
    ],
)
def test_random_refuses_bad_arguments(arguments, name):
    with pytest.raises((ValueError, TypeError), match=name):
        CFA.random(**arguments)


@pytest.mark.parametrize("rare", [None, (1, 1, 0)])
def test_a_large_tile_keeps_every_filter(rare):
    weights = CFA.random((400, 400), rng=0).weights((400, 400))
    weights[-1, -1] = rare or weights[-1, -1]
    cfa = CFA(weights)
    assert cfa.filters.tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0]][: 3 + bool(rare)]
    np.testing.assert_array_equal(cfa.weights((400, 400)), weights)
    weights[7, 9, 1] = np.nan
    with pytest.raises(ValueError, match=r"cfa holds nan at \(7, 9, 1\)"):
        CFA(weights)
