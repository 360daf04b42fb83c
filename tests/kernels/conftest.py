import pytest


@pytest.fixture(params=["kernels", "exact_kernels"])
def backend(request, device):
    """Each back end, with each storage type that it has."""
    return request.getfixturevalue(request.param)
