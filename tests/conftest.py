import functools
import os

import pytest
from hypothesis import HealthCheck, is_hypothesis_test, settings

from lpdip_kernels import open_kernels
from lpdip_kernels.cpu.runtime import threads
from lpdip_kernels.cuda import discovery
from tests import emulator

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=20,
    database=None,
    suppress_health_check=list(HealthCheck),
)
# pytest --hypothesis-profile wide
settings.register_profile(
    "wide", settings.get_profile("seeded"), derandomize=False, max_examples=500, print_blob=True
)
settings.load_profile("seeded")
os.environ["MPLBACKEND"] = "agg"  # No test opens a window.


def pytest_addoption(parser):
    parser.addoption(
        "--cuda",
        choices=["auto", "gpu", "emulator"],
        default="auto",
        help="where tests marked cuda run; auto takes a GPU if there is one",
    )
    parser.addoption(
        "--architecture",
        type=int,
        choices=[75, 80, 90],
        help="what the emulator pretends to be (default 75), or whose code a newer GPU runs",
    )
    parser.addoption(
        "--unpooled",
        action="store_true",
        help="give each CuPy array its own allocation, whose ends compute-sanitizer can see",
    )


def pytest_configure(config):
    if config.getoption("unpooled"):
        import cupy

        cupy.cuda.set_allocator(None)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if is_hypothesis_test(getattr(item, "obj", None)):
            item.add_marker(pytest.mark.properties)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(specs):
    """Share the cores between the workers, which inherit these variables."""
    share = max(1, threads.count() // len(specs))
    for library in ("NUMBA", "OMP", "OPENBLAS"):
        os.environ.setdefault(f"{library}_NUM_THREADS", str(share))


@functools.cache
def _has_gpu():
    """Whether there is one at all: a GPU that cannot run our kernels must fail the tests."""
    try:
        return discovery._count() > 0
    except discovery.UnusableGPU:
        return False


@pytest.fixture(scope="session")
def emulated(pytestconfig):
    """Whether tests marked cuda run on the emulator."""
    choice = pytestconfig.getoption("cuda")
    return choice == "emulator" or (choice == "auto" and not _has_gpu())


@pytest.fixture(autouse=True)
def _gpu_for_marked_tests(request):
    """Only tests marked cuda see the emulator, so that elsewhere "auto" means the CPU."""
    with pytest.MonkeyPatch.context() as patches:
        if request.node.get_closest_marker("cuda"):
            architecture = request.config.getoption("architecture")
            if request.getfixturevalue("emulated"):
                emulator.install(patches, emulator.EmulatedRuntime(architecture or 75))
            elif architecture:
                emulator.imitate(patches, architecture)
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    """Each device's name."""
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
