"""Everything that is done to one frame before it is added. It can run on any worker."""

import dataclasses

import numpy as np

from lpdip.merging import flow, guides, matching, stars
from lpdip.merging.evidence import Placed
from lpdip.merging.frames import Unusable
from lpdip.merging.rejection import Template
from lpdip.merging.sensor import Sensor

SKY_DEGREE = 2  # of the polynomial by which two frames' skies may differ
FLUX_SPACING = 6  # between the places at which a scene's exposures are compared
SAME_EXPOSURE = 0.04  # a scene's contrast changes this much by blur and resampling alone
QUIETEST = 0.02  # the least variance that a frame is believed to have, in the reference's


class Reference:
    """The working frame that the others are aligned with and matched to."""

    def __init__(self, sensor: Sensor, values: np.ndarray, others: list[np.ndarray]) -> None:
        """A few `others` confirm that what look like stars can be found again."""
        self.sensor = sensor
        self.guide = guides.guide_of(values, sensor.colours, sensor.count)
        self.variances = sensor.variances(np.stack([guides.filled(each) for each in self.guide]))
        grey = guides.grey_of(self.guide, sensor.shares)
        variance = guides.grey_of(self.variances, sensor.shares) / np.float32(sensor.shares.sum())
        self.grey = guides.filled(grey)
        self.stars = stars.find_stars(self.grey)
        self.is_sky = self._shows_sky(others)
        self.is_blank = not self.is_sky and not flow.has_detail(self.grey, variance)

        if self.is_sky:
            places = np.rint([self.stars.places.imag, self.stars.places.real]).astype(int)
            places = places.clip(0, np.subtract(grey.shape, 1)[:, None])
        else:
            places = np.indices(grey.shape)[:, ::FLUX_SPACING, ::FLUX_SPACING].reshape(2, -1)
        self.places = tuple(places)
        self.fluxes, self.flux_variances = matching.fluxes(grey, self.places), variance[self.places]
        self.pairs = matching.like_pairs(sensor.colours)
        self.roughness = matching.roughness(values, self.pairs)

    def own(self, values: np.ndarray) -> tuple[Placed, np.ndarray]:
        """What `placed` gives for the reference itself."""
        still, everywhere = guides.stillness(self.grey.shape), np.ones(self.grey.shape, np.uint8)
        return Placed(values, still, 1.0, np.zeros_like(self.guide), 1.0, everywhere), self.guide

    def placed(self, values: np.ndarray) -> tuple[Placed, np.ndarray]:
        """A working frame with nothing rejected yet, and its guide, aligned and matched."""
        sensor = self.sensor
        guide = guides.guide_of(values, sensor.colours, sensor.count)
        motion = self._motion(guides.filled(guides.grey_of(guide, sensor.shares)))
        guide = np.stack([guides.warped(plane, motion) for plane in guide])
        fluxes = matching.fluxes(guides.grey_of(guide, sensor.shares), self.places)
        ratio = matching.exposure_ratio(self.fluxes, fluxes, self.flux_variances)
        ratio = ratio if self.is_sky or abs(ratio - 1) > SAME_EXPOSURE else 1.0
        guide /= ratio
        degree = SKY_DEGREE * self.is_sky
        levels = np.stack([matching.level_difference(each, degree) for each in guide - self.guide])
        roughness = matching.roughness(values, self.pairs) / ratio**2
        if self.roughness and not roughness:
            raise Unusable("it is blank")
        noise = max(roughness / self.roughness, QUIETEST) if self.roughness else 1.0
        everywhere = np.ones(self.grey.shape, np.uint8)
        return Placed(values, motion, ratio, levels, noise, everywhere), guide - levels

    def _shows_sky(self, others: list[np.ndarray]) -> bool:
        """Whether some frame looks like one, and none needs the flow to be aligned.

        A satellite can disguise a sky, and a scene's highlights can pass for stars.
        """
        is_sky = self.stars.is_sky
        for values in others:
            guide = guides.guide_of(values, self.sensor.colours, self.sensor.count)
            grey = guides.filled(guides.grey_of(guide, self.sensor.shares))
            found = stars.find_stars(grey)
            if not (is_sky or found.is_sky):
                return False
            motion = stars.motion_by_stars(self.stars, found, grey.shape)
            if motion is not None and len(self.stars.places) > 2:  # fewer match anything
                is_sky = True
            elif flow.motion_by_flow(self.grey, grey) is not None:
                return False
        return is_sky

    def _motion(self, grey: np.ndarray) -> np.ndarray:
        if self.is_blank:
            return guides.stillness(grey.shape)
        motion = None if self.is_sky else flow.motion_by_flow(self.grey, grey)
        if motion is None and (self.is_sky or len(self.stars.places) > 2):
            motion = stars.motion_by_stars(self.stars, stars.find_stars(grey), grey.shape)
        if motion is None:
            what = "stars do" if self.is_sky else "detail does"
            raise Unusable(f"it cannot be aligned, since its {what} not match the reference's")
        return motion


def judged(frame: Placed, guide: np.ndarray, template: Template) -> Placed:
    return dataclasses.replace(frame, agreement=template.agreement(guide, frame.noise))
