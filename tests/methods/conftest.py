import pytest

from lpdip.nn import save_weights
from lpdip.training import Design
from lpdip_kernels import open_kernels


@pytest.fixture(scope="session")
def small_weights(tmp_path_factory):
    """Random, with a correction large enough to show any seam."""
    design = {"widths": (8, 8), "down": (1, 1), "up": (0, 0)}
    arrays = Design(**design).network(open_kernels("cpu")).get_weights()
    arrays["head.conv.weights"] *= 100
    path = tmp_path_factory.mktemp("weights") / "small.npz"
    save_weights(path, arrays, {"design": design, "inputs": 2, "plain_images": True})
    return path
