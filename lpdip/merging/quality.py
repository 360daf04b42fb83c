"""Grading a registered frame: its sharpness, its weight in the stack, and whether to leave it out.

`stack` builds a `Standard` from the medians of the first few frames, so the reference frame is
graded like any other. Each measure is relative to that standard:

- *Sharpness* is the slope of a frame's fine detail against the standard's, in the median block.
- *Evenness* is the ratio of the low slopes to the high ones. Patchy cloud lowers it.
- The *weight* is `min(sharpness, 1) ** SHARPNESS_POWER / variance`.
"""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from lpdip.merging import guides
from lpdip.merging.frames import FrameRecord, Unfit
from lpdip.merging.registration import (
    FINE_BAND,
    MUCH_SATURATION,
    AlignedGuide,
    Reference,
    Registered,
)

MIN_DETAIL = 1.5  # A square counts if its detail has this many times the power of a frame's noise.
MIN_SHARPNESS = 0.75  # Of the typical. Stars that are 40% wider have about this.
SHARPNESS_POWER = 4  # A softer frame's weight falls by this power: to a third at that limit.
MIN_EVENNESS = 0.6  # Of the typical. Less means that cloud or a tree hides part of the frame.
MIN_WEIGHT = 0.1  # Of the typical. A frame that adds less is more likely to do harm.
MIN_REFERENCE_WEIGHT = 0.3  # Of the typical. The others are aligned less well with a poorer frame.
BRACKET_STEP = 1.8  # The least ratio of exposures in a bracket: a stop, with room for error.
ODD = 8  # A place is odd if it departs from the median this many times as far as is usual there.
MAX_ODD_AREA = 0.15  # The fraction of the reference that may be odd. A passer-by covers less.


class Standard:
    """What is typical of some registered frames, the first of which is the reference."""

    def __init__(
        self, reference: Reference, frames: Sequence[tuple[Registered, AlignedGuide]]
    ) -> None:
        self.is_sky, self.side = reference.is_sky, min(guides.BLOCK, *reference.grey.shape)
        details = [aligned.detail for _, aligned in frames]
        self.detail = guides.median_of(details) if len(details) > 2 else np.mean(details, axis=0)
        self.power = guides.block_means(self.detail**2, self.side)
        noise = guides.block_means(reference.variance, self.side) * guides.band_gain(*FINE_BAND)
        self.variance = statistics.median_high(frame.variance for frame, _ in frames)
        self.power[~(self.power > MIN_DETAIL * self.variance * noise)] = np.nan
        contrasts, evennesses = zip(*map(self._compared, details), strict=True)
        self.contrast, self.evenness = map(statistics.median, (contrasts, evennesses))

        # A bracket's frames differ by design, and its short ones alone hold the highlights.
        signals = [frame.signal for frame, _ in frames[1:]]
        bounds = [aligned.is_bound.mean() for _, aligned in frames]
        is_graded = len(signals) < 2 or max(signals) > BRACKET_STEP * statistics.median_low(signals)
        saturates_more = np.median(bounds) > bounds[0] + MUCH_SATURATION
        self.is_bracket = not self.is_sky and (is_graded or saturates_more)

        # The result takes the reference's glow, shadow or tear, so none should be its alone.
        greys = (reference.sensor.grey_of(each.guide + frame.levels) for frame, each in frames)
        blocks = [guides.background(guides.filled(grey - reference.grey)) for grey in greys]
        blocks = [each[:: self.side, :: self.side] - guides.median(each) for each in blocks]
        departures = abs(blocks - guides.median_of(blocks))
        usual = ODD * guides.median_of(departures) + guides.median(reference.variance) ** 0.5 / 2
        is_patchy = evennesses[0] < MIN_EVENNESS * self.evenness
        is_odd = is_patchy or np.mean(departures[0] > usual) > MAX_ODD_AREA
        self.is_odd = len(frames) > 3 and bool(is_odd)

    def _compared(self, detail: np.ndarray) -> tuple[float, float]:
        """A frame's sharpness and evenness, before they are divided by the typical frame's."""
        slopes = guides.block_means(detail * self.detail, self.side) / self.power
        if len(slopes := slopes[np.isfinite(slopes)]) < 4:
            return 1.0, 1.0
        # These quantiles allow for two standard errors, so that few stars condemn no frame.
        doubt = len(slopes) ** -0.5
        low, middle, high = np.quantile(slopes, [0.1 + doubt / 2, 0.5 + doubt, 0.9 - doubt / 2])
        return max(float(middle), 1e-3), float(max(low, 1e-3) / max(high, 1e-3))

    def judged(self, record: FrameRecord, frame: Registered, aligned: AlignedGuide) -> FrameRecord:
        """The record with the frame's measurements, and with a reason if it is unfit."""
        contrast, evenness = self._compared(aligned.detail)
        sharpness = contrast / self.contrast
        weight = min(sharpness, 1) ** SHARPNESS_POWER * self.variance / frame.variance
        # The shift and the rotation are only for the record. A guide's pixel is two of a frame's.
        moves = frame.motion[::4, ::4] - 4 * guides.no_motion(frame.motion[::4, ::4].shape[:2])
        x, y = (2 * float(guides.median(moves[..., axis])) for axis in (0, 1))
        along = np.diff(frame.motion[::16], axis=1)
        turn = math.degrees(math.atan2(guides.median(along[..., 1]), guides.median(along[..., 0])))
        record = record._replace(signal=frame.signal, noise=frame.variance**0.5, weight=weight)
        record = record._replace(sharpness=sharpness, x=x, y=y, rotation=turn)
        if sharpness < MIN_SHARPNESS:
            return record.left_out(Unfit(f"it is soft, with {sharpness:.0%} of the usual detail"))
        if self.is_sky and evenness < MIN_EVENNESS * self.evenness:
            return record.left_out(Unfit("something dims or hides a part of its stars"))
        if weight < MIN_WEIGHT and not self.is_bracket:
            return record.left_out(Unfit(f"it is dim or noisy, and worth {weight:.0%} of a frame"))
        return record

    def suits_as_reference(self, record: FrameRecord) -> bool:
        """Whether the reference, whose `judged` record this is, is a good one."""
        is_usual = record.weight >= MIN_REFERENCE_WEIGHT and not self.is_odd
        is_short = self.is_bracket and self.variance < 1 / BRACKET_STEP
        return not record.reason and (is_usual or is_short)
