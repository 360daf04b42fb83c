"""Aligning a scene by OpenCV's optical flow: a homography, and local motion where it helps.

A homography is far more exact than any local estimate, so it stands wherever it fits.
"""

import cv2
import numpy as np

from lpdip.merging import guides

LEAST_SIDE = 16  # of a guide, for the flow's patches
VOTES = 4000  # of the flow's vectors, for the homography
NEAR = 0.7  # the distance within which one agrees with it
LEAST_CORRELATION = 0.4  # of the detail in two frames that show the same scene
BETTER = 0.5  # the share of the squared difference below which local motion is believed
TORN = 1.0  # where the flow changes by more within a few pixels, one thing hides another
WINDOW = 3.0
# OpenCV's name, the rows of its matrix, and how much better than a plain turn it must fit.
MODELS = ((cv2.MOTION_EUCLIDEAN, 2, 1.0), (cv2.MOTION_HOMOGRAPHY, 3, 1.03))
ITERATIONS = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-5)


def has_detail(grey: np.ndarray, variance: np.ndarray) -> bool:
    """Whether there is anything to align by. `variance` is that of a reading."""
    squares = _detail(grey) ** 2 / (variance * guides.noise_share(1.5))
    return min(grey.shape) >= LEAST_SIDE and bool(squares.mean() > 2)


def motion_by_flow(reference: np.ndarray, other: np.ndarray) -> np.ndarray | None:
    """From two grey guides; or None if they show different scenes."""
    if min(reference.shape) < LEAST_SIDE:
        return None
    reference, other = _toned(reference), _toned(other)
    still = guides.stillness(reference.shape)
    for start in (still, None):
        if start is None:  # further than the flow can reach
            window = cv2.createHanningWindow(reference.shape[::-1], cv2.CV_32F)
            shift = cv2.phaseCorrelate(reference * window, other * window)[0]
            start = still + np.array(shift, np.float32)
        if (matrix := _homography(reference, other, start)) is None:
            continue
        rigid = cv2.perspectiveTransform(still, matrix)
        moved = guides.warped(other, rigid)
        if _correlation(reference, moved) > LEAST_CORRELATION:
            flow = guides.blurred(_flow(reference, moved), WINDOW / 2)
            local = guides.warped(other, cv2.perspectiveTransform(still + flow, matrix))
            squares = np.nan_to_num((np.stack([moved, local]) - reference) ** 2)
            squares[:, np.isnan(moved + local)] = 0
            before, after = (guides.blurred(each, WINDOW) for each in squares)
            share = guides.blurred((after < BETTER * before).astype(np.float32), WINDOW / 2)
            flow *= share[..., None]
            motion = cv2.perspectiveTransform(still + flow, matrix)
            motion[guides.local_range(flow, 3).max(axis=2) > TORN] = np.nan
            return motion
    return None


def _homography(reference: np.ndarray, other: np.ndarray, start: np.ndarray) -> np.ndarray | None:
    """The one that most of the flow agrees with, refined on the pixels that agree."""
    still = guides.stillness(reference.shape)
    motion = start + _flow(reference, guides.warped(other, start))
    step = 1 + int((reference.size / VOTES) ** 0.5)
    pairs = (each[::step, ::step].reshape(-1, 2) for each in (still, motion))
    if (matrix := cv2.findHomography(*pairs, cv2.RANSAC, NEAR)[0]) is None:  # type: ignore[call-overload]
        return None
    misses = np.linalg.norm(cv2.perspectiveTransform(still, matrix) - motion, axis=2)
    agrees = (misses < NEAR).view(np.uint8)
    best, least = None, np.inf
    for kind, rows, handicap in MODELS:
        try:
            # The mask is in the second image, so this finds the way back.
            back = np.linalg.inv(matrix)
            guess = (back / back[2, 2]).astype(np.float32)
            if kind == cv2.MOTION_EUCLIDEAN:
                guess = _nearest_turn(guess, still)
            fit, back = cv2.findTransformECC(other, reference, guess, kind, ITERATIONS, agrees, 3)
            if (cost := handicap * (1 - fit)) < least:
                best, least = np.linalg.inv(np.vstack([back, np.eye(3)[rows:]])), cost
        except (cv2.error, np.linalg.LinAlgError):  # it did not converge
            continue
    return best


def _nearest_turn(matrix: np.ndarray, still: np.ndarray) -> np.ndarray:
    """The (2, 3) turn and shift that move a guide's pixels most like a homography."""
    here = np.ascontiguousarray(still[::4, ::4])
    here, there = (each @ [1, 1j] for each in (here, cv2.perspectiveTransform(here, matrix)))
    turn = np.exp(1j * np.angle(np.vdot(here - here.mean(), there - there.mean())))
    shift = there.mean() - turn * here.mean()
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]], "f4")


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


def _detail(grey: np.ndarray) -> np.ndarray:
    return guides.blurred(grey, 1.5) - guides.blurred(grey, 6)


def _correlation(reference: np.ndarray, moved: np.ndarray) -> float:
    is_seen = ~np.isnan(moved)
    if is_seen.mean() < 0.2:
        return 0.0
    ours, theirs = (
        _detail(np.where(is_seen, each, reference))[is_seen] for each in (reference, moved)
    )
    return float(ours @ theirs / (np.linalg.norm(ours) * np.linalg.norm(theirs) + 1e-30))
