"""The settings of `TVp`."""

import functools
from dataclasses import KW_ONLY, dataclass

import numpy as np

from lpdip import checks
from lpdip.methods.protocol import Layout, Observation, Report, Restorer
from lpdip.methods.tvp.mosaic import window_for
from lpdip.methods.tvp.solve import Plan, demosaic, restore
from lpdip.methods.tvp.weights import choose_weights, noise_and_contrast
from lpdip.tv.checks import checked_p
from lpdip_kernels import Kernels

MARGIN = 64  # a reading is felt one pixel further each iteration, but hardly at all this far away
MOSAIC_P, MOSAIC_TOL = 1.5, 3e-2
P, TOL = 2.0, 1e-3
MOST_ITERATIONS = 20_000


@dataclass(frozen=True)
class TVp:
    """Restore under a TV_p prior, with no network.

    Over an image x, with the luminance L and the chrominances C, it minimises

        Σ (A x − readings)² / σ + luminance TV_p(L) + chrominance Σ TV_p(C)

    where A is the operator and σ each reading's noise. Missing readings are left out, and those
    without noise are constraints. L and C are the orthonormal cosine transform of the channels,
    so a grey image is its own luminance.

    The iteration is Chambolle and Pock's, with a dual field φ, and c half of a plane's weight:

        x' = prox(x + τ div(c φ)),    φ' = project(φ + c ∇(2 x' − x) / (τ ‖c ∇‖²))

    The proximal map is that of the first term. An operator that mixes pixels gets a second dual
    variable in its place. τ adapts, and an estimate of the duality gap says when to stop.

    Parameters
    ----------
    luminance, chrominance : float, optional
        The weights. Larger ones smooth more. By default they follow the operator and the noise.
        A three-colour mosaic's are 0.65 and 1.05, and so is either if only the other is given.
    p : float, optional
        The norm of the gradient, from 1 to `numpy.inf`: by default 1.5 for a mosaic, and otherwise
        2. Of these, 1, 2 and infinity are the quickest.
    steps : int, optional
        The most iterations. Unless `tol` is given too, they are all taken.
    tol : float, optional
        Stop once the objective is estimated to be within this share of its minimum: by default
        0.03 for a mosaic, and otherwise 0.001.
    recolour : bool
        After demosaicing, restore the local mean colour, which the minimiser loses on slopes.

    Warns
    -----
    ConvergenceWarning
        If the iterations run out first.

    Examples
    --------
    >>> import lpdip
    >>> raw = lpdip.mosaic(np.ones((16, 16, 3)) * [0.8, 0.5, 0.2], "RGGB")
    >>> lpdip.demosaic(raw, "RGGB", TVp(p=2), sigma=0)[8, 8].round(2)
    array([0.8, 0.5, 0.2])
    >>> lpdip.restore([[0.0, 0.0, 4.0, 4.0]], method=TVp(2, tol=1e-6), sigma=2).round(2)
    array([[1., 1., 3., 3.]])
    """

    luminance: float | None = None
    chrominance: float | None = None
    p: float | None = None
    steps: int | None = None
    _: KW_ONLY
    tol: float | None = None
    recolour: bool = True

    def __post_init__(self) -> None:
        for name in ("luminance", "chrominance", "tol"):
            if getattr(self, name) is not None:
                checks.positive_number(getattr(self, name), name)
        if self.p is not None:
            checked_p(self.p)
        if self.steps is not None:
            checks.whole_number(self.steps, "steps")

    def layout(self, observation: Observation) -> Layout:
        bands = observation.image_shape[2]
        if observation.cfa is None:
            return Layout(side=1024, margin=MARGIN, bytes_per_pixel=90 * bands)
        margin = MARGIN + 1 + 3 * (len(window_for(observation.cfa)) // 2)
        return Layout(side=1024, margin=margin, bytes_per_pixel=4 * bands * (bands + 18) + 40)

    def prepare(
        self, observation: Observation, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Restorer:
        chosen = choose_weights(observation, kernels, self.luminance, self.chrominance)
        p, tol = (P, TOL) if observation.cfa is None else (MOSAIC_P, MOSAIC_TOL)
        stops_early = self.steps is None or self.tol is not None
        most = self.steps or MOST_ITERATIONS
        sigma, contrast = noise_and_contrast(observation)
        plan = Plan(
            chosen, self.p or p, most, self.tol or tol, stops_early, contrast if sigma else np.inf
        )
        if observation.cfa is None:
            return functools.partial(restore, plan)
        return functools.partial(demosaic, plan, window_for(observation.cfa), self.recolour)
