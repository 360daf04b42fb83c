"""Registering a frame: its motion, brightness, sky level and noise against the reference's.

`stack` makes one `Reference`, and gives each frame to `Reference.registered`. That fits

    frame(motion(place)) = signal × (reference(place) + levels(place)) + noise

on the frames' half-size *guides*: the motion by `stars` for a star field and by `flow` for anything
else, and the rest by `matching`. `guides` describes the arrays.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from lpdip.merging import flow, guides, matching, stars
from lpdip.merging.camera import CameraMotion
from lpdip.merging.frames import Unfit
from lpdip.merging.sensor import Sensor

SKY_DEGREE = 2  # Of the polynomial by which two frames' skies may differ.
MIN_VARIANCE = 0.02  # Over the reference's. No frame is believed to be quieter.
MIN_SIGNAL = 1e-3  # Over the reference's. A frame with less shows nothing.
MUCH_SATURATION = 0.01  # The fraction of its area by which a longer exposure saturates more.
FINE_BAND = (0.5, 1.5)  # The blurs, in a guide's pixels, whose difference is the fine detail.


class WorkingFrame:
    """A calibrated frame, as `Sensor.working` gives it, with its guide and later its motion."""

    def __init__(self, sensor: Sensor, values: np.ndarray, is_saturated: np.ndarray) -> None:
        self.values, self.is_saturated, self.guide = values, is_saturated, sensor.guide_of(values)
        self.grey = guides.filled(sensor.grey_of(self.guide))
        saturated = functools.reduce(np.logical_or, np.moveaxis(is_saturated, 2, 0))
        self.is_bound = guides.dilated(saturated, 2)[::2, ::2]  # Where the guide holds any of them.
        self.motion: np.ndarray | None = None


@dataclass(eq=False)
class Registered:
    """A frame whose `values` are `signal * (scene + levels)`, once moved by `motion`."""

    values: np.ndarray
    is_saturated: np.ndarray
    motion: np.ndarray
    signal: float  # Its brightness over the reference's.
    levels: np.ndarray  # Its background less the reference's, in the shape of a guide.
    variance: float  # That of `values / signal`, over the reference's.


@dataclass(eq=False)
class AlignedGuide:
    """A registered frame's guide on the reference's grid, at its brightness and sky level."""

    guide: np.ndarray
    is_bound: np.ndarray  # Where it holds saturated readings, so that the scene may be brighter.
    detail: np.ndarray  # The grey guide's fine band.


class Reference:
    """The frame that the others are aligned with and matched to.

    Attributes
    ----------
    is_sky : bool
        Whether the frames show stars on a plain background. Any others show a *scene*.
    is_blank : bool
        Whether the reference has nothing to align by.
    """

    def __init__(self, sensor: Sensor, frame: WorkingFrame, others: Sequence[WorkingFrame]) -> None:
        """A few `others` confirm that what look like stars can be found again."""
        self.sensor, self.guide, self.grey = sensor, frame.guide, frame.grey
        self.variance = sensor.grey_variance(guides.denoised(self.guide, sensor.variances))
        self.stars = stars.find_stars(self.grey, sensor.quantum)
        self.is_sky = self._shows_sky(others)
        self.is_blank = not self.is_sky and not flow.has_detail(self.grey, self.variance)
        self.is_bound = frame.is_bound

        # Aperture photometry of the reference's stars, with which to match each frame's brightness.
        places = np.rint([self.stars.places.imag, self.stars.places.real]).astype(int)
        self.places = tuple(places.clip(0, np.subtract(self.grey.shape, 1)[:, None]))
        self.fluxes = matching.fluxes(sensor.grey_of(self.guide), self.places)
        self.is_star = np.zeros(self.grey.shape, bool)
        self.is_star[self.places] = self.is_sky
        self.is_star = guides.dilated(self.is_star, matching.APERTURE // 3)
        self.aperture_variances = cv2.blur(self.variance, (matching.APERTURE,) * 2)[self.places]
        self.pairs = matching.like_pairs(sensor.colours)
        self.noise_power = matching.noise_power(frame.values, self.pairs)
        frame.motion = guides.no_motion(self.grey.shape)

    @functools.cached_property
    def camera(self) -> CameraMotion:
        return CameraMotion(self.grey, self.variance)

    def registered(self, frame: WorkingFrame) -> tuple[Registered, AlignedGuide]:
        """Fit the module's model. It raises `Unfit` if the frame shows something else."""
        motion = self._motion(frame) if frame.motion is None else frame.motion
        guide, is_bound = self._warped(frame, motion)
        unsaturated = np.where(is_bound | self.is_bound, np.nan, guide)
        signal = self._signal(unsaturated)
        power = matching.noise_power(frame.values, self.pairs)
        if signal < MIN_SIGNAL or (self.noise_power and not power):
            raise Unfit("it is blank")
        differences, degree = unsaturated / signal - self.guide, SKY_DEGREE * self.is_sky
        differences[:, self.is_star] = np.nan  # Seeing moves a star's light into the sky around it.
        photons = self.sensor.quantum / (4 * self.sensor.densities.clip(1e-6))
        pairs = zip(differences, photons, strict=True)
        levels = np.stack([matching.level_difference(d, degree, photon) for d, photon in pairs])
        variance = power / signal**2 / self.noise_power if self.noise_power else 1.0
        variance = max(variance, MIN_VARIANCE)
        # Linear interpolation would blur this band by as much as poor seeing does.
        fine, coarse = (guides.blurred(frame.grey, sigma) for sigma in FINE_BAND)
        detail = guides.warped((fine - coarse) / signal, motion, cv2.INTER_CUBIC)
        detail[guides.dilated(is_bound, 2)] = np.nan
        registered = Registered(frame.values, frame.is_saturated, motion, signal, levels, variance)
        return registered, AlignedGuide(guide / signal - levels, is_bound, detail)

    def _warped(self, frame: WorkingFrame, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its guide and its `is_bound`, on the reference's grid."""
        is_bound = guides.warped(frame.is_bound.astype(np.float32), motion) > 0
        return guides.warped(frame.guide, motion), is_bound

    def _signal(self, guide: np.ndarray) -> float:
        """The brightness of an aligned guide, over the reference's."""
        grey = self.sensor.grey_of(guide)
        if not self.is_sky:
            return 1.0 if self.is_blank else matching.scene_ratio(self.grey, grey)
        fluxes = matching.fluxes(grey, self.places)
        return matching.star_ratio(self.fluxes, fluxes, self.aperture_variances)

    def _shows_sky(self, others: Sequence[WorkingFrame]) -> bool:
        """Whether some frame looks like a sky, and few need the flow to be aligned.

        A satellite can disguise a sky, a cloud can hide stars, and highlights can pass for them.
        """
        noise, has_stars = (self.variance, self.sensor.quantum), len(self.stars.places) > 2
        is_sky, motions, by_flow = stars.looks_like_sky(self.grey, *noise), [], 0
        for other in others:
            if not (is_sky or stars.looks_like_sky(other.grey, *noise)):
                return False
            motions.append(self._motion_by_stars(other.grey))
            if has_stars and motions[-1] is not None:  # One or two stars would match anything.
                is_sky = True
            elif not (has_stars and is_sky and stars.looks_like_sky(other.grey, *noise)):
                # Two skies are not tried: the flow would lay any bright star on any other.
                by_flow += flow.motion_by_flow(self.camera, other.grey) is not None
                if by_flow > len(others) // 3:
                    return False
        for other, motion in zip(others, motions, strict=True):
            other.motion = motion if is_sky else None
        return is_sky

    def _motion_by_stars(self, grey: np.ndarray) -> np.ndarray | None:
        found = stars.find_stars(grey, self.sensor.quantum)
        return stars.motion_by_stars(self.stars, found, grey.shape)

    def _motion(self, frame: WorkingFrame) -> np.ndarray:
        """By optical flow, or else by stars, or else no motion. It raises `Unfit` if none fits."""
        grey, motion = frame.grey, None
        if not (self.is_sky or self.is_blank):
            motion = flow.motion_by_flow(self.camera, grey)
        if motion is not None and frame.is_bound.mean() > self.is_bound.mean() + MUCH_SATURATION:
            # Saturation moves edges, so they are aligned again with the reference clipped too.
            guide, is_bound = self._warped(frame, motion)
            ceiling = np.nanmax(frame.guide) / self._signal(np.where(is_bound, np.nan, guide))
            clipped = guides.filled(self.sensor.grey_of(np.minimum(self.guide, ceiling)))
            motion = flow.motion_by_flow(CameraMotion(clipped, self.variance), grey)
        if motion is None and (self.is_sky or len(self.stars.places) > 2):
            motion = self._motion_by_stars(grey)
        if motion is not None:
            return motion
        # Frames that are too dim to align may still agree as they are.
        if not flow.has_detail(grey - self.grey, 2 * self.variance):
            return guides.no_motion(grey.shape)
        what = "stars do" if self.is_sky else "detail does"
        raise Unfit(f"it cannot be aligned, since its {what} not match the reference's")
