"""Registering frames that are not star fields, for `registration`. The entry is `motion_by_flow`.

Dense optical flow (OpenCV's DIS) and a RANSAC homography find the camera's motion to within a
pixel, and `camera` refines it. That is far more exact than any local estimate, so the flow itself
is used only where something moves in the scene.

Images are grey *guides*, of half the frames' size. A motion is (rows, columns, 2), as in `guides`.

References
----------
Kroeger, Timofte, Dai and Van Gool, "Fast optical flow using dense inverse search", 2016.
"""

import cv2
import numpy as np
from scipy import fft

from lpdip.merging import guides
from lpdip.merging.camera import CameraMotion

# Lengths are in a guide's pixels.
MIN_SIDE = 16  # The flow's patches need this much.
HOMOGRAPHY_POINTS = 4000  # The flow's vectors to which a homography is fitted.
INLIER_DISTANCE = 0.7  # Within this, a vector agrees with the homography.
MIN_CORRELATION = 0.4  # Of the detail in two frames that show the same scene.
MIN_DIRECTION_CORRELATION = 0.1  # With less, the flow has followed mostly noise.
MAX_LOCAL_ERROR = 0.5  # Local flow is used only if it leaves at most this share of the error.
MIN_LOCAL_GAIN = 3.0  # It must also remove this many times the median squared error.
MAX_FLOW_RANGE = 1.0  # Where the flow changes by more within a few pixels, one thing hides another.
WINDOW = 3.0  # The deviation of the Gaussian over which squared errors are averaged.


def has_detail(grey: np.ndarray, variance: np.ndarray) -> bool:
    """Whether there is clearly more to align by than noise. `variance` is that of a reading."""
    squares = _band_pass(grey) ** 2 / (variance * guides.noise_gain(1.5))
    return min(grey.shape) >= MIN_SIDE and bool(squares.mean() > 2)


def motion_by_flow(camera: CameraMotion, grey: np.ndarray) -> np.ndarray | None:
    """The motion from the reference in `camera` to `grey`; or None if that is another scene."""
    if min(grey.shape) < MIN_SIDE:
        return None
    reference, other = _tone_mapped(camera.reference), _tone_mapped(grey)
    still, everywhere = guides.no_motion(grey.shape), np.ones(grey.shape, bool)
    shifted = still + _best_shift(_gradient_directions(reference), _gradient_directions(other))
    for start in (still, shifted):  # The second may be further than the flow can reach.
        flow = start + _flow(reference, guides.warped(other, start))
        step = 1 + int((reference.size / HOMOGRAPHY_POINTS) ** 0.5)
        pairs = (each[::step, ::step].reshape(-1, 2) for each in (still, flow))
        if (matrix := cv2.findHomography(*pairs, cv2.RANSAC, INLIER_DISTANCE)[0]) is None:  # type: ignore[call-overload]
            continue
        motion = cv2.perspectiveTransform(still, matrix)
        motions = [camera.refined(motion, grey, _distances(motion, flow) < 2 * INLIER_DISTANCE)]
        if guides.median(_distances(motions[0], shifted)) > INLIER_DISTANCE:
            # The flow may have followed a bright subject across a faint background.
            motions.append(camera.refined(shifted, grey, everywhere))
        moved = [guides.warped(other, motion) for motion in motions]
        correlations = [_correlations(reference, each) for each in moved]
        best = int(np.argmax([by_area for by_area, _ in correlations]))
        by_area, by_contrast = correlations[best]
        if max(by_area, by_contrast) > MIN_CORRELATION and by_area > MIN_DIRECTION_CORRELATION:
            return _with_local_motion(motions[best], reference, other, moved[best])
    # A small subject on a blank ground, such as a planet, is all that there is to follow.
    start = still + _best_shift(_band_pass(camera.reference), _band_pass(grey))
    motion = camera.refined(start, grey, everywhere)
    is_same = _correlations(camera.reference, guides.warped(grey, motion))[1] > MIN_CORRELATION
    return motion if is_same else None


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return cv2.magnitude(*cv2.split(first - second))


def _best_shift(reference: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The x and y, in whole pixels, at which the cross-correlation peaks."""
    shape = [cv2.getOptimalDFTSize(length * 5 // 4) for length in reference.shape]
    products = fft.fft2(reference, shape).conj() * fft.fft2(other, shape)
    peak, half = np.unravel_index(fft.ifft2(products).real.argmax(), shape), np.array(shape) // 2
    return ((peak + half) % shape - half)[::-1].astype(np.float32)


def _with_local_motion(
    motion: np.ndarray, reference: np.ndarray, other: np.ndarray, moved: np.ndarray
) -> np.ndarray:
    """The camera's `motion`, plus the flow where that fits much better, with NaN at occlusions.

    `moved` is `other`, warped by `motion`.
    """
    flow = guides.blurred(_flow(reference, moved), WINDOW / 2)
    middle = motion[len(motion) // 2]
    x, y = (middle[-1] - middle[0]) / (len(middle) - 1)
    flow = cv2.transform(flow, np.array([[x, -y], [y, x]]))  # It is turned as the frame is.
    local = guides.warped(other, motion + flow)
    squares = np.nan_to_num((np.stack([moved, local]) - reference) ** 2)
    squares[:, np.isnan(moved + local)] = 0
    before, after = (guides.blurred(each, WINDOW) for each in squares)
    least_gain = MIN_LOCAL_GAIN * guides.median(after)
    is_better = after < np.minimum(MAX_LOCAL_ERROR * before, before - least_gain)
    flow *= guides.blurred(is_better.astype(np.float32), WINDOW / 2)[..., None]
    # Around a subject's outline the flow is a blend of two motions. The camera's may still fit.
    flow[guides.local_range(flow, 3).max(axis=2) > MAX_FLOW_RANGE] = 0
    flow[guides.local_range(flow, 1).max(axis=2) > MAX_FLOW_RANGE] = np.nan
    return motion + flow


def _flow(reference: np.ndarray, other: np.ndarray) -> np.ndarray:
    """DIS flow between tone-mapped images. It takes bytes, and 220 leaves room for highlights."""
    other = np.where(np.isnan(other), reference, other)
    pair = [np.uint8((each * 220).clip(0, 255)) for each in (reference, other)]
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setFinestScale(0 if min(reference.shape) < 128 else 1)
    return search.calc(*pair, None)  # type: ignore[call-overload]


def _tone_mapped(grey: np.ndarray) -> np.ndarray:
    """From 0 to about 1 whatever the exposure, with the shadows lifted."""
    smooth = guides.blurred(grey, 0.7)
    black, white = np.quantile(smooth[::3, ::3], (0.01, 0.995)).astype(np.float32)
    return np.sqrt(((smooth - black) / (white - black or 1) + 0.1).clip(0)) - np.float32(0.2)


def _gradient_directions(toned: np.ndarray) -> np.ndarray:
    """As complex numbers of up to unit length, so that a bright subject counts only by its area."""
    smooth = guides.blurred(toned, 1.5)
    slopes = cv2.Sobel(smooth, -1, 1, 0) + 1j * cv2.Sobel(smooth, -1, 0, 1)
    return slopes / (abs(slopes) + guides.median(abs(slopes)) + np.float32(1e-9))


def _band_pass(grey: np.ndarray) -> np.ndarray:
    return guides.blurred(grey, 1.5) - guides.blurred(grey, 6)


def _correlations(reference: np.ndarray, moved: np.ndarray) -> tuple[float, float]:
    """That of the gradients' directions, times the overlap; and that of the band-passed images.

    In the first every place counts alike, and in the second each counts by its contrast.
    """
    is_seen = ~np.isnan(moved)
    if is_seen.mean() < 0.2:
        return 0.0, 0.0
    pair = [np.where(is_seen, each, reference) for each in (reference, moved)]

    def correlation(first: np.ndarray, second: np.ndarray) -> float:
        first, second = first[is_seen], second[is_seen]
        norms = np.linalg.norm(first) * np.linalg.norm(second)
        return float(np.vdot(first, second).real / (norms + 1e-30))

    by_area = is_seen.mean() * correlation(*map(_gradient_directions, pair))
    return by_area, correlation(*map(_band_pass, pair))
