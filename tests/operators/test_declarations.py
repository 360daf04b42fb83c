"""What the base class works out for a subclass that binds only its two kernels."""

import numpy as np
import pytest

from lpdip import CFA, restore
from lpdip.operators import Blur, Identity, Mosaic, Operator
from lpdip.operators.adapters import Recoloured, Slicewise


class Forgetful(Operator):
    """It blurs, but leaves `reach` at 0."""

    bind_forward = staticmethod(Blur([[1, 2, 1]]).bind_forward)
    bind_adjoint = staticmethod(Blur([[1, 2, 1]]).bind_adjoint)


class Bayer(Operator):
    cfa = CFA("RGGB")
    bind_forward = staticmethod(Mosaic(cfa).bind_forward)
    bind_adjoint = staticmethod(Mosaic(cfa).bind_adjoint)


def test_an_undeclared_reach_is_refused():
    with pytest.raises(ValueError, match="declare its reach"):
        restore(np.random.default_rng(0).random((16, 16)), Forgetful(), sigma=0.1)


def test_measured_responses_are_the_filters(kernels):
    measured = kernels.to_host(Bayer().responses(kernels, (4, 6, 3)))
    np.testing.assert_array_equal(measured, Bayer.cfa.weights((4, 6)))


def test_a_users_mosaic_is_restored_like_ours():
    raw = np.random.default_rng(0).random((40, 44))
    options = {"sigma": 0.1, "balance": (2, 1, 1.5), "tile": 15}
    ours, theirs = (restore(raw, each, **options) for each in (Mosaic("RGGB"), Bayer()))
    np.testing.assert_allclose(theirs, ours, atol=1e-4)


@pytest.mark.parametrize(
    ("operator", "shape"),
    [(Recoloured(Bayer(), np.tri(3)), (4, 6, 3)), (Slicewise(Identity()), (3, 4, 5, 2))],
)
def test_adapters_have_their_adjoints(operator, shape, kernels):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=shape), rng.normal(size=operator.readings_shape(shape))
    forward = kernels.to_host(operator.forward(kernels.asarray(x)))
    adjoint = kernels.to_host(operator.adjoint(kernels.asarray(y)))
    assert np.vdot(forward, y) == pytest.approx(np.vdot(x, adjoint))
