import os
from types import SimpleNamespace

import numpy as np
import pytest

from lpdip import mosaic
from lpdip.cli import main, scene
from lpdip.io import imwrite


@pytest.fixture
def lpdip(tmp_path, monkeypatch, capfd):
    """Run a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more, status=0):
        try:
            code = main([*line.split(), *more])
        except SystemExit as stop:
            code = stop.code
        out, err = capfd.readouterr()
        assert code == status, err
        out, err = (text.replace(os.sep, "/") for text in (out, err))
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def photo(tmp_path):
    """photo.png, of 40×48 pixels."""
    pytest.importorskip("imagecodecs")
    pixels = np.rint(255 * scene.draw(128)[:40, :48]).astype(np.uint8)
    imwrite(tmp_path / "photo.png", pixels)
    return pixels


@pytest.fixture
def night(tmp_path, photo):
    """A folder of three different mosaics."""
    (tmp_path / "night").mkdir()
    for seed, name in enumerate("abc"):
        imwrite(tmp_path / "night" / f"{name}.tif", mosaic(photo, "RGGB", sigma=8, rng=seed))
    return tmp_path / "night"
