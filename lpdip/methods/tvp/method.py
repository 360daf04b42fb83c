"""The settings of `TVp`."""

import functools
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar

import numpy as np

from lpdip import checks
from lpdip.methods.protocol import Layout, Observation, Report, Restorer
from lpdip.methods.tvp import weights
from lpdip.methods.tvp.mosaic import window_for
from lpdip.methods.tvp.solve import TileSolver
from lpdip.tv.checks import checked_p
from lpdip.tv.general.linear import stable_fraction
from lpdip_kernels import Kernels

MARGIN = 64  # A reading is felt one pixel further each iteration, but hardly at all this far away.
VOLUME_MARGIN = 16  # In voxels. Its effect fades sooner when it has three axes to go along.
TOL = 1e-3
MOSAIC_TOL = 3e-2  # A mosaic's result has stopped improving by then.
MAX_ITERATIONS = 20_000
STEP_PROBE_SIDE = 16  # In readings, besides the operator's reach: enough to find a stable step.


@dataclass(frozen=True)
class TVp:
    """Restore under a TV_p prior, with no network.

    Over an image x, with the luminance L and the chrominances C, it minimises

        Σ (A x − readings)² / σ + luminance TV_p(L) + chrominance Σ TV_p(C)

    where A is the operator and σ each reading's noise. Missing readings are left out, and those
    without noise are constraints. L and C are the orthonormal cosine transform of the channels,
    so a grey image is its own luminance. In a volume, the gradient has three components, each
    divided by the voxels' `spacing` over their width.

    By default a plain image is treated as `denoise_tvp` treats it: the weights, p, and whether the
    channels are colours, are chosen by an estimate of the error. Without a `spacing`, so is the
    distance between a stack's slices.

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
        2 unless it is chosen with the weights. Of these, 1, 2 and infinity are the quickest.
    steps : int, optional
        The most iterations. Unless `tol` is given too, they are all taken.
    tol : float, optional
        Stop once the objective is estimated to be within this fraction of its minimum: by default
        0.03 for a mosaic, and otherwise 0.001 or the accuracy of `denoise_tvp`.
    recolour : bool
        After demosaicing, restore the local mean colour, which the minimiser loses on slopes.

    Warns
    -----
    ConvergenceWarning
        If the iterations run out first.

    References
    ----------
    Liu and Schönlieb, "Learning optimal orders of the underlying Euclidean norm in total variation
    image denoising". Chambolle and Pock, "A first-order primal-dual algorithm for convex problems
    with applications to imaging", Journal of Mathematical Imaging and Vision 40 (2011).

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
    axes: ClassVar[int] = 3
    gives_errors: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name in ("luminance", "chrominance", "tol"):
            if getattr(self, name) is not None:
                checks.positive_number(getattr(self, name), name)
        if self.p is not None:
            checked_p(self.p)
        if self.steps is not None:
            checks.whole_number(self.steps, "steps")

    def layout(self, observation: Observation) -> Layout:
        bands, cfa = observation.image_shape[-1], observation.cfa
        if observation.operator.axes == 3:
            return Layout(256, VOLUME_MARGIN, 100 * bands, depth_margin=VOLUME_MARGIN)
        if cfa is None or not observation.is_mosaic:
            return Layout(side=1024, margin=MARGIN, bytes_per_pixel=90 * bands)
        margin = MARGIN + 1 + 3 * (len(window_for(cfa)) // 2)
        return Layout(side=1024, margin=margin, bytes_per_pixel=4 * bands * (bands + 18) + 40)

    def prepare(
        self, observation: Observation, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Restorer:
        tv = self._regulariser(observation, kernels)
        if self.tol or self.steps:  # These are the general solver's settings, not the fused one's.
            tv = replace(tv, even_noise=0.0)
        sigma, contrast = weights.noise_and_contrast(observation)
        solver = TileSolver(
            regulariser=tv,
            max_iter=self.steps or MAX_ITERATIONS,
            tol=self.tol or (MOSAIC_TOL if observation.is_mosaic else TOL),
            stops_early=self.steps is None or self.tol is not None,
            contrast=contrast if sigma else np.inf,
        )
        if observation.is_mosaic:
            assert observation.cfa is not None
            return functools.partial(solver.demosaic, window_for(observation.cfa), self.recolour)
        if observation.is_plain:
            return solver.denoise
        side = STEP_PROBE_SIDE + 2 * (observation.operator.reach or 0)
        probe = weights.central_window(observation, side)
        fraction = stable_fraction(kernels, probe.operator, probe.image_shape, 1 / tv.spacing)
        return functools.partial(solver.deconvolve, fraction)

    def _regulariser(self, observation: Observation, kernels: Kernels) -> weights.Regulariser:
        if self.luminance or self.chrominance:
            return weights.stated(observation, self.luminance, self.chrominance, self.p)
        if observation.is_mosaic:
            return weights.for_mosaic(observation, self.p)
        if observation.is_plain:
            return weights.for_plain_image(observation, kernels, self.p)
        return weights.for_operator(observation, kernels, self.p)
