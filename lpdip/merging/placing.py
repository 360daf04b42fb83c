"""Everything that is done to one frame before it is added. It can run on any worker."""

import dataclasses
import functools

import numpy as np

from lpdip.merging import flow, guides, matching, stars
from lpdip.merging.camera import Camera
from lpdip.merging.evidence import Placed
from lpdip.merging.frames import Unusable
from lpdip.merging.rejection import Template
from lpdip.merging.sensor import Sensor

SKY_DEGREE = 2  # of the polynomial by which two frames' skies may differ
QUIETEST = 0.02  # the least variance that a frame is believed to have, in the reference's


class View:
    """A working frame and its guides, with its motion if that has been found."""

    def __init__(self, sensor: Sensor, values: np.ndarray) -> None:
        self.values, self.guide = values, sensor.guide_of(values)
        self.grey = guides.filled(guides.grey_of(self.guide, sensor.shares))
        self.motion: np.ndarray | None = None


class Reference:
    """The working frame that the others are aligned with and matched to."""

    def __init__(self, sensor: Sensor, view: View, others: list[View]) -> None:
        """A few `others` confirm that what look like stars can be found again."""
        self.sensor, self.guide, self.grey = sensor, view.guide, view.grey
        self.variances = sensor.variances(np.stack([guides.filled(each) for each in self.guide]))
        grey = guides.grey_of(self.guide, sensor.shares)
        variance = guides.grey_of(self.variances, sensor.shares) / np.float32(sensor.shares.sum())
        self.variance = variance
        self.stars = stars.find_stars(self.grey)
        self.is_sky = self._shows_sky(others)
        self.is_blank = not self.is_sky and not flow.has_detail(self.grey, variance)
        self.texture = None if self.is_sky else sensor.texture_of(view.values, self.guide)

        places = np.rint([self.stars.places.imag, self.stars.places.real]).astype(int)
        self.places = tuple(places.clip(0, np.subtract(grey.shape, 1)[:, None]))
        self.fluxes, self.flux_variances = matching.fluxes(grey, self.places), variance[self.places]
        self.pairs = matching.like_pairs(sensor.colours)
        self.roughness = matching.roughness(view.values, self.pairs)

    @functools.cached_property
    def camera(self) -> Camera:
        return Camera(self.grey, self.variance)

    def own(self, view: View) -> tuple[Placed, np.ndarray]:
        """What `placed` gives for the reference itself."""
        still, everywhere = guides.stillness(self.grey.shape), np.ones(self.grey.shape, np.uint8)
        levels = np.zeros_like(self.guide)
        return Placed(view.values, still, 1.0, levels, 1.0, everywhere), self.guide

    def placed(self, view: View) -> tuple[Placed, np.ndarray]:
        """A working frame with nothing rejected yet, and its guide, aligned and matched."""
        sensor, values = self.sensor, view.values
        motion = self._motion(view.grey) if view.motion is None else view.motion
        guide = guides.warped(view.guide, motion)
        grey = guides.grey_of(guide, sensor.shares)
        if self.is_sky:
            fluxes = matching.fluxes(grey, self.places)
            ratio = matching.star_ratio(self.fluxes, fluxes, self.flux_variances)
        else:
            ratio = matching.scene_ratio(self.grey, grey)
        guide /= ratio
        degree = SKY_DEGREE * self.is_sky
        levels = np.stack([matching.level_difference(each, degree) for each in guide - self.guide])
        roughness = matching.roughness(values, self.pairs) / ratio**2
        if self.roughness and not roughness:
            raise Unusable("it is blank")
        noise = max(roughness / self.roughness, QUIETEST) if self.roughness else 1.0
        everywhere = np.ones(self.grey.shape, np.uint8)
        return Placed(values, motion, ratio, levels, noise, everywhere), guide - levels

    def _shows_sky(self, others: list[View]) -> bool:
        """Whether some frame looks like one, and few need the flow to be aligned.

        A satellite can disguise a sky, a cloud can hide stars, and highlights can pass for them.
        """
        is_sky, motions, by_flow = stars.looks_like_sky(self.grey, self.variance), [], 0
        for view in others:
            if not (is_sky or stars.looks_like_sky(view.grey, self.variance)):
                return False
            motion = stars.motion_by_stars(self.stars, stars.find_stars(view.grey), view.grey.shape)
            motions.append(motion)
            if motion is not None and len(self.stars.places) > 2:  # fewer match anything
                is_sky = True
            elif flow.motion_by_flow(self.camera, view.grey) is not None:
                by_flow += 1
                if by_flow > len(others) // 3:
                    return False
        for view, motion in zip(others, motions, strict=True):
            view.motion = motion if is_sky else None
        return is_sky

    def _motion(self, grey: np.ndarray) -> np.ndarray:
        if self.is_blank:
            return guides.stillness(grey.shape)
        motion = None if self.is_sky else flow.motion_by_flow(self.camera, grey)
        if motion is None and (self.is_sky or len(self.stars.places) > 2):
            motion = stars.motion_by_stars(self.stars, stars.find_stars(grey), grey.shape)
        if motion is None:
            what = "stars do" if self.is_sky else "detail does"
            raise Unusable(f"it cannot be aligned, since its {what} not match the reference's")
        return motion


def judged(frame: Placed, guide: np.ndarray, template: Template) -> Placed:
    return dataclasses.replace(frame, agreement=template.agreement(guide, frame.noise))
