import pytest
from hypothesis import HealthCheck, settings

from lpdip_kernels import open_kernels

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=20,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    """Each device's name."""
    if request.param == "cuda":
        try:
            open_kernels("cuda")
        except ValueError as error:
            pytest.skip(str(error))
    return request.param


@pytest.fixture
def kernels(device):
    """Each back end, with its usual storage type."""
    with open_kernels(device) as opened:
        yield opened


@pytest.fixture
def exact_kernels(device):
    """Each back end, with float32 activations."""
    with open_kernels(device, float32=True) as opened:
        yield opened
