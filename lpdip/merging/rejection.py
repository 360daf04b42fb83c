"""Where a frame shows something that the result should not.

A sky is compared with the median of some frames, so that a satellite is rejected from the
reference too. Any other scene is compared with the reference, which keeps its moving subjects.
"""

import cv2
import numpy as np

from lpdip.merging import guides

SIGMAS = 4.8
SCALES = (0.5, 1.2, 2.5)  # the deviations of the windows, in a guide's pixels
# For one of those scales and a window, the most squared difference in that of noise.
ENERGIES = ((0, 2.5, 2.6), (0, 6.0, 1.6), (2, 6.0, 3.5))
# The shares of the local range by which a guide may differ: by seeing, or by aliasing.
SKY_SLACK, SCENE_SLACK = 1.0, 0.06
CORE_SLACK = 4.0  # and by which one reading may, since a star is sharper than its guide
# Of the power of a scene's finest detail: what aliasing adds to the variance of a guide's readings,
# and what interpolation adds to that of a reading which fell a pixel away.
ALIASING, ROUGHNESS = 2.0, 0.2
MOST_MISJUDGED = 2.0  # the factor by which the noise may be stronger than its model
MARGIN, GAP = 3, 7  # around what is rejected; and half the widest gap in it that is closed


class Template:
    """The guide that frames should agree with. It is the median of `aligned`, or the only one.

    Attributes
    ----------
    guide, reading_slack : ndarray
        What a reading should be, and by how much more than noise it may differ.
    """

    def __init__(
        self,
        aligned: list[np.ndarray],
        variances: np.ndarray,
        shares: np.ndarray,
        texture: np.ndarray | None,
    ) -> None:
        """`texture` is the power of the detail that a scene's guide lacks; None for a sky."""
        is_sky = texture is None
        texture = np.zeros_like(variances[0]) if texture is None else texture
        self.aliasing, self.roughness = ALIASING * texture, ROUGHNESS * texture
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
        deviations = np.sqrt(np.float32(noise) * self.grey_variance + self.aliasing)

        def excess(smooth: np.ndarray, scale: int, deviations: np.ndarray) -> np.ndarray:
            """In deviations of the noise, beyond the slack."""
            spread = deviations * np.float32(guides.noise_share(SCALES[scale]) ** 0.5)
            return (abs(smooth) - self.slacks[scale]).clip(0) / spread

        finest = guides.blurred(grey, SCALES[0])
        typical = guides.deviation_of(np.where(is_seen, finest / deviations, np.nan))
        # With a discount, since a small misalignment raises it too.
        misjudged = np.clip(0.8 * typical / guides.noise_share(SCALES[0]) ** 0.5, 1, MOST_MISJUDGED)
        limit = float(SIGMAS * misjudged)
        found = [excess(finest, 0, deviations)]
        differs = found[0] > limit

        def rest(plane: np.ndarray, usual: float = 0) -> np.ndarray:
            """Without what is rejected already, which would spread. A trail's wings should."""
            is_out = guides.widened(differs.view(np.uint8), 1)
            return plane if self.is_sky else np.where(is_out, np.float32(usual), plane)

        for scale in range(1, len(SCALES)):
            found.append(excess(guides.blurred(rest(grey), SCALES[scale]), scale, deviations))
            differs |= found[-1] > limit
        if not self.is_sky:  # a subject may differ in its colour or its texture alone
            for plane, variance, share in zip(
                differences, self.variances, self.shares, strict=True
            ):
                spread = np.sqrt((variance * np.float32(noise) + self.aliasing) / float(share or 1))
                colour = guides.blurred(rest(np.nan_to_num(plane)), SCALES[-1]) / 1.2
                differs |= excess(colour, -1, spread) > limit
            for scale, window, most in ENERGIES:
                squares = rest(np.minimum(found[scale], 3) ** 2, most)
                differs |= guides.blurred(squares, window) > most * misjudged**2
        # Gaps between rejected places are closed, since they belong to the same thing.
        wide = guides.widened(differs.view(np.uint8), GAP + MARGIN)
        return 1 - cv2.erode(wide, np.ones((2 * GAP + 1,) * 2, np.uint8))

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
