"""Where a frame shows something that the result should not.

A sky is compared with the median of some frames, so that a satellite is rejected from the
reference too. Any other scene is compared with the reference, which keeps its moving subjects.
"""

import cv2
import numpy as np

from lpdip.merging import guides

SIGMAS = 4.8
SCALES = (0.5, 1.2, 2.5)  # the deviations of the windows, in a guide's pixels
ENERGIES = {2.5: 2.6, 6.0: 1.6}  # for a window, the most squared difference in that of noise
# The shares of the local range by which a guide may differ: by seeing, or by aliasing.
SKY_SLACK, SCENE_SLACK = 1.0, 0.06
CORE_SLACK = 4.0  # and by which one reading may, since a star is sharper than its guide
MOST_MISJUDGED = 2.0  # the factor by which the noise may be stronger than its model
MARGIN = 2  # around what is rejected


class Template:
    """The guide that frames should agree with. It is the median of `aligned`, or the only one.

    Attributes
    ----------
    guide, reading_slack : ndarray
        What a reading should be, and by how much more than noise it may differ.
    """

    def __init__(
        self, aligned: list[np.ndarray], variances: np.ndarray, shares: np.ndarray, is_sky: bool
    ) -> None:
        self.shares, self.is_sky, self.variances = shares, is_sky, variances
        self.own_noise = min(1.5 / len(aligned), 1)  # its variance, as a share of a frame's
        self.known = np.stack([_median(planes) for planes in zip(*aligned, strict=True)])
        self.guide = np.stack([guides.filled(plane) for plane in self.known])
        self.grey_variance = guides.grey_of(variances, shares) / np.float32(shares.sum())

        grey = guides.grey_of(self.guide, shares)
        slack = self._contrast(grey, self.grey_variance) * (SKY_SLACK if is_sky else SCENE_SLACK)
        self.slacks = [guides.blurred(slack, scale) for scale in SCALES]
        # In a scene, fine texture that no guide shows would be taken for outliers.
        self.reading_slack = np.full_like(self.guide, np.inf)
        if is_sky and len(aligned) > 2:
            pairs = zip(self.guide, variances / shares.clip(1e-6)[:, None, None], strict=True)
            self.reading_slack[:] = [CORE_SLACK * self._contrast(*pair) for pair in pairs]
            self.reading_slack[np.isnan(self.known)] = np.inf

    def agreement(self, guide: np.ndarray, noise: float) -> np.ndarray:
        """1 where an aligned and matched guide agrees. `noise` is its variance, in frames'."""
        noise += self.own_noise
        differences = guide - self.known
        is_seen = ~np.isnan(guides.grey_of(differences, self.shares))
        differences[:, ~is_seen] = 0
        grey = guides.grey_of(differences, self.shares)
        if self.is_sky:
            grey -= guides.background(grey)  # vignetting and thin cloud are no reason to reject
        deviations = np.sqrt(np.float32(noise) * self.grey_variance)

        def excess(smooth: np.ndarray, scale: int, deviations: np.ndarray) -> np.ndarray:
            """In deviations of the noise, beyond the slack."""
            spread = deviations * np.float32(guides.noise_share(SCALES[scale]) ** 0.5)
            return (abs(smooth) - self.slacks[scale]).clip(0) / spread

        smooth = [guides.blurred(grey, scale) for scale in SCALES]
        found = [excess(each, scale, deviations) for scale, each in enumerate(smooth)]
        typical = guides.deviation_of(np.where(is_seen, smooth[0] / deviations, np.nan))
        # With a discount, since a small misalignment raises it too.
        misjudged = np.clip(0.8 * typical / guides.noise_share(SCALES[0]) ** 0.5, 1, MOST_MISJUDGED)
        limit = float(SIGMAS * misjudged)
        differs = np.maximum.reduce(found) > limit
        if not self.is_sky:  # a subject may differ in its texture or its colour alone
            squares = np.minimum(found[0], 3) ** 2
            for window, most in ENERGIES.items():
                differs |= guides.blurred(squares, window) > most * misjudged**2
            for plane, variance, share in zip(
                differences, self.variances, self.shares, strict=True
            ):
                spread = np.sqrt(variance * np.float32(noise / max(share, 1e-6)))
                colour = guides.blurred(np.nan_to_num(plane), SCALES[-1]) / 1.2
                differs |= excess(colour, -1, spread) > limit
        # Gaps between rejected places are closed, since they belong to the same thing.
        wide = guides.widened(differs.view(np.uint8), 2 * MARGIN)
        return 1 - cv2.erode(wide, np.ones((2 * MARGIN + 1,) * 2, np.uint8))

    def _contrast(self, plane: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The local range, less that of the template's own noise."""
        noise = np.sqrt(variance * (self.own_noise * guides.noise_share(0)), dtype=np.float32)
        return (guides.local_range(plane, 1 + self.is_sky) - 4 * noise).clip(0)


def _median(planes: tuple[np.ndarray, ...]) -> np.ndarray:
    """Of those that are not NaN. Of two it is the lower, since what passes by is bright."""
    ordered = np.sort(np.dstack(planes))
    count = (~np.isnan(ordered)).sum(axis=2, keepdims=True)
    middle = np.dstack([count - 1, np.where(count > 2, count, 0)]) // 2
    return np.take_along_axis(ordered, middle, axis=2).mean(axis=2)
