"""Outlier rejection for a stack: masking satellites, passers-by and misaligned parts of a frame.

`stack` builds one `Template`, and asks it which parts of each registered frame are `accepted`. A
star field's (a *sky's*) template is the median of some frames, so that a satellite is rejected from
the reference frame too. Any other *scene's* is the reference, which keeps its moving subjects. All
images are half-size *guides*, as in `guides`.

A difference d is an outlier if d² > THRESHOLD² (variance + quantum d / 3), where `quantum` is the
value of one photon. That is Bernstein's inequality: the usual sigma clipping in strong noise, which
also allows for the long tail of a few photons.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lpdip.merging import guides
from lpdip.merging.registration import AlignedGuide, Reference, Registered

THRESHOLD = 4.8  # In deviations. Noise goes so far about once in a million tests.
SCALES = (0.5, 1.2, 2.5)  # The blurs at which guides are compared, in their own pixels.
# Texture that differs shows in the mean square. Each row has an index into SCALES, the window's
# deviation, and the greatest mean square that noise gave on training photographs.
ENERGY_TESTS = ((0, 2.5, 2.6), (0, 6.0, 1.6), (2, 6.0, 3.5))
SKY_TOLERANCE = 1.5  # Of the local range: how far seeing and sampling may change a sky's guide.
SCENE_TOLERANCE = 0.06  # The same for a scene, where aliasing changes it.
READING_TOLERANCE = 16.0  # The same for one reading: a guide may show 1/16 of a point of light.
ALIASING = 2.0  # Of the power of a scene's finest detail: what aliasing adds to a guide's variance.
MAX_NOISE_ERROR = 2.0  # The factor by which a frame's noise may be found stronger than its model.
MAX_HIDDEN_NOISE = 0.02  # In working units. Compression hides no more; the rest is motion.
MARGIN = 3  # In a guide's pixels, around what is rejected.
GAP = 7  # Half the widest gap that is closed between rejected places, which are then one thing.


class Template:
    """What frames should agree with.

    Attributes
    ----------
    expected : ndarray
        A guide with no gaps: what each reading should be, and the signal that sets its shot noise.
    reading_tolerance : ndarray
        Over the guide: by how much more than its noise a reading may differ from that.
    texture : ndarray
        Over the guide: the power of a scene's detail that is too fine for it.
    """

    def __init__(
        self, reference: Reference, frames: Sequence[tuple[Registered, AlignedGuide]]
    ) -> None:
        """The first of `frames` is the reference."""
        sensor = self.sensor = reference.sensor
        self.is_sky, self.is_bound = reference.is_sky, reference.is_bound
        self.is_median = self.is_sky and len(frames) > 2
        aligned = [each.guide for _, each in frames[: None if self.is_median else 1]]
        self.variance = min(1.5 / len(aligned), 1)  # A median of n has about 1.5 / n of a frame's.
        self.guide = np.stack([guides.median_of(planes) for planes in zip(*aligned, strict=True)])
        self.expected = guides.denoised(self.guide, sensor.variances)
        self.variances = sensor.variances(self.expected)
        self.grey_variance = sensor.grey_variance(self.expected)
        self.texture = np.zeros_like(self.grey_variance)
        if not self.is_sky:
            self.texture = sensor.texture_of(frames[0][0].values, reference.guide)

        # The local range, less the four deviations of it that are the template's own noise.
        noise = np.sqrt(self.grey_variance * np.float32(self.variance * guides.noise_gain(0)))
        grey = sensor.grey_of(self.guide)
        contrast = (guides.local_range(guides.filled(grey), 1 + self.is_sky) - 4 * noise).clip(0)
        tolerance = contrast * (SKY_TOLERANCE if self.is_sky else SCENE_TOLERANCE)
        self.tolerances = [guides.blurred(tolerance, scale) for scale in SCALES]
        # In a scene, fine texture that no guide shows would be taken for outliers.
        is_tested = ~np.isnan(grey) & self.is_median
        self.reading_tolerance = np.where(is_tested, READING_TOLERANCE * contrast, np.inf)

    def hidden_variance(self, frames: Sequence[tuple[Registered, AlignedGuide]]) -> float:
        """The variance of a reading that the frames' differences show, and the noise model lacks.

        One compressed frame looks clean, but its blocks differ from the next frame's.
        """
        shown, (_, first) = list[Any](), frames[0]
        for frame, aligned in frames[1:]:
            difference = guides.blurred(self.sensor.grey_of(aligned.guide - first.guide), SCALES[0])
            difference[aligned.is_bound | self.is_bound] = np.nan
            squares = guides.block_means(difference**2, min(guides.BLOCK, *difference.shape))
            variance = guides.median(squares) / guides.noise_gain(SCALES[0])
            shown.append((variance - ALIASING * guides.median(self.texture)) / (1 + frame.variance))
        hidden = np.median(shown or 0) - (modelled := guides.median(self.grey_variance))
        # Less than half of the modelled variance is ignored. The sum takes a pixel's to a
        # reading's.
        hidden *= self.sensor.densities.sum() * (hidden > modelled / 2)
        return float(min(hidden, MAX_HIDDEN_NOISE**2))

    def accepted(self, frame: Registered, aligned: AlignedGuide) -> np.ndarray:
        """The mask of where a frame agrees with the template, as (rows, columns) of a guide.

        The difference is tested in grey at each of `SCALES`, and in a scene also by colour and by
        its local energy. In a sky, any uneven glow is added to `frame.levels` instead of being
        rejected.
        """
        differences = aligned.guide - self.guide
        # Where either is saturated, only a difference in one direction means anything.
        np.maximum(differences, 0, out=differences, where=aligned.is_bound)
        np.minimum(differences, 0, out=differences, where=self.is_bound)
        is_seen = ~np.isnan(self.sensor.grey_of(differences))
        differences[:, ~is_seen] = 0
        grey = self.sensor.grey_of(differences)
        factor = np.float32(frame.variance + self.variance)
        variance = factor * self.grey_variance + ALIASING * self.texture
        if self.is_sky:  # Vignetting and the glow of thin cloud are no reason to reject.
            grey -= (glow := guides.background(grey))
            error = np.sqrt(variance * np.float32(guides.noise_gain(guides.BACKGROUND_BLOCK)))
            glow -= guides.median(glow)  # At a few photons the median template is too dark.
            frame.levels += glow * (abs(glow) / error - THRESHOLD + 1).clip(0, 1)

        def scores(smooth: np.ndarray, scale: int, variance: np.ndarray) -> np.ndarray:
            """How far a blurred difference goes beyond the tolerance, in deviations."""
            excess = (abs(smooth) - self.tolerances[scale]).clip(0)
            # In Bernstein's term, one photon adds up to `2 gain quantum` to a blurred guide.
            gain = np.float32(guides.noise_gain(SCALES[scale]))
            tail = excess * np.float32(2 / 3 * self.sensor.quantum)
            return excess / np.sqrt((variance + tail) * gain)

        def unrejected(plane: np.ndarray, neutral: float = 0) -> np.ndarray:
            """Blank what is rejected already, so that a blur does not spread it.

            In a sky it is left to spread, to take in the faint wings of a satellite's trail.
            """
            return plane if self.is_sky else np.where(guides.dilated(differs, 1), neutral, plane)

        finest = guides.blurred(grey, SCALES[0])
        typical = guides.robust_deviation(np.where(is_seen, finest / np.sqrt(variance), np.nan))
        # The thresholds rise if the frame is noisier than its model. The 0.8 is a discount, since
        # a small misalignment raises the typical difference too.
        measured = 0.8 * typical / guides.noise_gain(SCALES[0]) ** 0.5
        noise_factor = min(max(measured, 1), MAX_NOISE_ERROR)
        found = [scores(finest, 0, variance)]
        differs = found[0] > THRESHOLD * noise_factor
        for scale in range(1, len(SCALES)):
            found.append(scores(guides.blurred(unrejected(grey), SCALES[scale]), scale, variance))
            differs |= found[-1] > THRESHOLD * noise_factor
        if not self.is_sky:  # A subject may differ in its colour or its texture alone.
            for colour, density in enumerate(self.sensor.densities.clip(1e-6).tolist()):
                variance = (factor * self.variances[colour] + ALIASING * self.texture) / density
                smooth = guides.blurred(unrejected(np.nan_to_num(differences[colour])), SCALES[-1])
                differs |= scores(smooth / 1.2, -1, variance) > THRESHOLD * noise_factor
            for scale, window, most in ENERGY_TESTS:
                squares = unrejected(np.minimum(found[scale], 3) ** 2, most)
                differs |= guides.blurred(squares, window) > most * noise_factor**2
        # Grow what is rejected by MARGIN, and close the gaps in it.
        accepted = guides.dilated(~guides.dilated(differs, GAP + MARGIN), GAP)
        accepted &= ~np.isnan(aligned.guide).all(axis=0)  # That is beyond the frame.
        # Beside saturation, a long exposure has only its darker readings and colours to give.
        return accepted & (self.is_bound | ~aligned.is_bound | self.is_sky)
