"""Aligning a scene: the camera's motion, and OpenCV's optical flow where things move in it.

The camera's motion is far more exact than any local estimate, so it stands wherever it fits.
"""

import cv2
import numpy as np
from scipy import fft

from lpdip.merging import guides
from lpdip.merging.camera import CameraMotion

LEAST_SIDE = 16  # of a guide, for the flow's patches
VOTES = 4000  # of the flow's vectors, for the homography
NEAR = 0.7  # the distance within which one agrees with it
LEAST_CORRELATION = 0.4  # of the detail in two frames that show the same scene
BETTER = 0.5  # the share of the squared difference below which local motion is believed
NOTICEABLE = 3.0  # and how far it must lower that, in the usual squared difference
TORN = 1.0  # where the flow changes by more within a few pixels, one thing hides another
WINDOW = 3.0


def has_detail(grey: np.ndarray, variance: np.ndarray) -> bool:
    """Whether there is anything to align by. `variance` is that of a reading."""
    squares = _detail(grey) ** 2 / (variance * guides.noise_gain(1.5))
    return min(grey.shape) >= LEAST_SIDE and bool(squares.mean() > 2)


def motion_by_flow(camera: CameraMotion, grey: np.ndarray) -> np.ndarray | None:
    """Of another frame's grey guide; or None if it shows a different scene."""
    if min(grey.shape) < LEAST_SIDE:
        return None
    reference, other = _toned(camera.reference), _toned(grey)
    still = guides.no_motion(reference.shape)
    shifted = still + _commonest_shift(reference, other)
    for start in (still, shifted):  # the second may be further than the flow can reach
        flow = start + _flow(reference, guides.warped(other, start))
        step = 1 + int((reference.size / VOTES) ** 0.5)
        pairs = (each[::step, ::step].reshape(-1, 2) for each in (still, flow))
        if (matrix := cv2.findHomography(*pairs, cv2.RANSAC, NEAR)[0]) is None:  # type: ignore[call-overload]
            continue
        motion = cv2.perspectiveTransform(still, matrix)
        motions = [camera.refined(motion, grey, _distances(motion, flow) < 2 * NEAR)]
        if guides.median(_distances(motions[0], shifted)) > NEAR:
            # The flow may have followed a bright subject across a faint background.
            motions.append(camera.refined(shifted, grey, np.ones(grey.shape, bool)))
        moved = [guides.warped(other, motion) for motion in motions]
        likenesses = [_likeness(reference, each) for each in moved]
        best = int(np.argmax([by_area for by_area, _ in likenesses]))
        if max(likenesses[best]) > LEAST_CORRELATION:
            return _with_local_motion(motions[best], reference, other, moved[best])
    return None


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return cv2.magnitude(*cv2.split(first - second))


def _commonest_shift(reference: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The x and y, in whole pixels, by which the greatest area has moved."""
    shape = [cv2.getOptimalDFTSize(length * 5 // 4) for length in reference.shape]
    ours, theirs = (fft.fft2(_directions(each), shape) for each in (reference, other))
    peak = np.unravel_index(fft.ifft2(ours.conj() * theirs).real.argmax(), shape)
    half = np.array(shape) // 2
    return ((peak + half) % shape - half)[::-1].astype(np.float32)


def _with_local_motion(
    motion: np.ndarray, reference: np.ndarray, other: np.ndarray, moved: np.ndarray
) -> np.ndarray:
    """`moved` is `other` after the camera's `motion`."""
    flow = guides.blurred(_flow(reference, moved), WINDOW / 2)
    middle = motion[len(motion) // 2]
    x, y = (middle[-1] - middle[0]) / (len(middle) - 1)
    flow = cv2.transform(flow, np.array([[x, -y], [y, x]]))  # turned as the frame is
    local = guides.warped(other, motion + flow)
    squares = np.nan_to_num((np.stack([moved, local]) - reference) ** 2)
    squares[:, np.isnan(moved + local)] = 0
    before, after = (guides.blurred(each, WINDOW) for each in squares)
    is_better = (after < BETTER * before) & (before - after > NOTICEABLE * guides.median(after))
    flow *= guides.blurred(is_better.astype(np.float32), WINDOW / 2)[..., None]
    # Around a subject's outline the flow is a blend of two motions. The camera's may still fit.
    flow[guides.local_range(flow, 3).max(axis=2) > TORN] = 0
    flow[guides.local_range(flow, 1).max(axis=2) > TORN] = np.nan
    return motion + flow


def _flow(reference: np.ndarray, other: np.ndarray) -> np.ndarray:
    other = np.where(np.isnan(other), reference, other)
    pair = [np.uint8((each * 220).clip(0, 255)) for each in (reference, other)]
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setFinestScale(0 if min(reference.shape) < 128 else 1)
    return search.calc(*pair, None)  # type: ignore[call-overload]


def _toned(grey: np.ndarray) -> np.ndarray:
    """From 0 to about 1 whatever the exposure, with the shadows lifted."""
    smooth = guides.blurred(grey, 0.7)
    black, white = np.quantile(smooth[::3, ::3], (0.01, 0.995)).astype(np.float32)
    return np.sqrt(((smooth - black) / (white - black or 1) + 0.1).clip(0)) - np.float32(0.2)


def _directions(toned: np.ndarray) -> np.ndarray:
    """Those of the slopes, as complex numbers. A bright subject then counts only by its area."""
    smooth = guides.blurred(toned, 1.5)
    slopes = cv2.Sobel(smooth, -1, 1, 0) + 1j * cv2.Sobel(smooth, -1, 0, 1)
    return slopes / (abs(slopes) + guides.median(abs(slopes)) + np.float32(1e-9))


def _detail(grey: np.ndarray) -> np.ndarray:
    return guides.blurred(grey, 1.5) - guides.blurred(grey, 6)


def _likeness(reference: np.ndarray, moved: np.ndarray) -> tuple[float, float]:
    """The correlation of their detail: by area, and by contrast."""
    is_seen = ~np.isnan(moved)
    if is_seen.mean() < 0.2:
        return 0.0, 0.0
    pair = [np.where(is_seen, each, reference) for each in (reference, moved)]

    def correlation(ours: np.ndarray, theirs: np.ndarray) -> float:
        ours, theirs = ours[is_seen], theirs[is_seen]
        sizes = np.linalg.norm(ours) * np.linalg.norm(theirs)
        return float(np.vdot(ours, theirs).real / (sizes + 1e-30))

    return is_seen.mean() * correlation(*map(_directions, pair)), correlation(*map(_detail, pair))
