"""Judging a frame against the night's or the burst's typical one.

The standard is the median of the first few frames, so the reference is judged like any other.
"""

import statistics
from collections.abc import Sequence

import numpy as np

from lpdip.merging import guides
from lpdip.merging.frames import FrameRecord, Unfit
from lpdip.merging.registration import FINE_BAND, AlignedGuide, Reference, Registered

BLOCK = 8  # The side, in a guide's pixels, of the squares in which fine detail is compared.
MIN_DETAIL = 1.5  # A square counts if its detail has this many times the power of a frame's noise.
MIN_SHARPNESS = 0.75  # Of the typical. Stars that are 40% wider have about this.
SHARPNESS_POWER = 4  # A softer frame's weight falls by this power: to a third at that limit.
MIN_EVENNESS = 0.6  # Of the typical. Less means that cloud or a tree hides part of the stars.
MIN_WEIGHT = 0.1  # Of the typical. A frame that adds less is more likely to do harm.
MIN_REFERENCE_WEIGHT = 0.5  # Of the typical. The others are aligned less well with a poorer frame.


class Standard:
    """What is typical of some registered frames, the first of which is the reference."""

    def __init__(
        self, reference: Reference, frames: Sequence[tuple[Registered, AlignedGuide]]
    ) -> None:
        self.is_sky, self.side = reference.is_sky, min(BLOCK, *reference.grey.shape)
        details = [aligned.detail for _, aligned in frames]
        self.detail = guides.median_of(details) if len(details) > 2 else np.mean(details, axis=0)
        self.power = guides.block_means(self.detail**2, self.side)
        noise = guides.block_means(reference.variance, self.side) * guides.band_gain(*FINE_BAND)
        self.variance = statistics.median_high(frame.variance for frame, _ in frames)
        self.power[~(self.power > MIN_DETAIL * self.variance * noise)] = np.nan
        contrasts, evennesses = zip(*map(self._compared, details), strict=True)
        self.contrast, self.evenness = map(statistics.median_high, (contrasts, evennesses))

        # A bracket's frames differ by design, and its short ones alone hold the highlights.
        signals = [frame.signal for frame, _ in frames[1:]]
        bounds = [aligned.is_bound.mean() for _, aligned in frames]
        is_graded = len(signals) < 2 or max(signals) > 2 * statistics.median_low(signals)
        self.is_bracket = not self.is_sky and (is_graded or np.median(bounds) > bounds[0] + 0.01)

        # The result takes the reference's sky, so that should not be unlike all the others'.
        levels = np.stack([frame.levels[:, ::8, ::8].ravel() for frame, _ in frames])
        departures = np.sqrt(np.mean((levels - np.median(levels, axis=0)) ** 2, axis=1))
        usual = 4 * np.median(departures) + guides.median(reference.variance) ** 0.5
        self.is_sky_odd = bool(departures[0] > usual) and not self.is_bracket

    def _compared(self, detail: np.ndarray) -> tuple[float, float]:
        """The contrast of a frame's detail over the standard's, and how even that is, up to 1."""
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
        rows, columns = (length // 2 for length in frame.motion.shape[:2])
        x, y = 2 * (frame.motion[rows, columns] - (columns, rows))
        turn = np.angle((frame.motion[rows, -1] - frame.motion[rows, 0]) @ [1, 1j], deg=True)
        record = record._replace(signal=frame.signal, noise=frame.variance**0.5, weight=weight)
        record = record._replace(sharpness=sharpness, x=float(x), y=float(y), rotation=float(turn))
        if sharpness < MIN_SHARPNESS:
            return record.left_out(Unfit(f"it is soft, with {sharpness:.0%} of the usual detail"))
        if self.is_sky and evenness < MIN_EVENNESS * self.evenness:
            return record.left_out(Unfit("something dims or hides a part of its stars"))
        if weight < MIN_WEIGHT and not self.is_bracket:
            return record.left_out(Unfit(f"it is dim or noisy, and worth {weight:.0%} of a frame"))
        return record

    def suits_as_reference(self, record: FrameRecord) -> bool:
        """Whether the reference, whose `judged` record this is, is a good one."""
        is_strong = record.weight >= MIN_REFERENCE_WEIGHT or self.is_bracket
        return is_strong and not record.reason and not self.is_sky_odd
