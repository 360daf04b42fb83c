import numpy as np
import pytest

from lpdip import CFA, mosaic
from lpdip.training.balance import green_cast

GREY = np.linspace(0.1, 1, 90)[:, None, None] * np.ones((70, 3))


@pytest.mark.parametrize("name", ["GBRG", "xtrans", "kodak-rgbw"])
def test_the_gains_of_a_grey_scene_are_found(kernels, name):
    raw = mosaic(1000 * GREY * (0.45, 1, 0.6), name)
    raw[40, 40] = np.nan
    found = green_cast(kernels.asarray(raw), CFA(name))
    np.testing.assert_allclose(found, (0.45, 1, 0.6), atol=0.02)


def test_colourful_black_and_unreadable_scenes_have_no_cast():
    lawn = GREY * (0.4, 0.8, 0.3)
    lawn[:12] = 1  # under a white sky
    for raw in [mosaic(rgb, "RGGB") for rgb in (lawn, GREY * (1, 0.5, 0.2), 0 * GREY)]:
        assert green_cast(raw, CFA("RGGB")).tolist() == [1, 1, 1]
    assert green_cast(np.full((2, 3), np.nan), CFA("RGGB")).tolist() == [1, 1, 1]
