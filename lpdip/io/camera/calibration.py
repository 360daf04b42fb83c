"""A DNG's colour matrices and white balance (DNG 1.7, chapter 6)."""

import numpy as np

from lpdip.io.camera.frame import as_gains
from lpdip.io.camera.tags import Tags
from lpdip.io.colour import SRGB_TO_XYZ

DAYLIGHT = 6500  # Its colour temperature, in kelvins.
# The colour temperature of each of EXIF's LightSource codes.
KELVINS = {
    **{1: 5500, 2: 4150, 3: 2850, 4: 5500, 9: 5500, 10: 6500, 11: 7500, 12: 6400, 13: 5050},
    **{14: 4150, 15: 3525, 16: 2925, 17: 2850, 18: 5500, 19: 6500, 20: 5500, 21: 6500, 22: 7500},
    **{23: 5000, 24: 3200},
}


def from_srgb(tags: Tags, planes: int) -> np.ndarray | None:
    """Each plane's response to linear sRGB, by the matrix that is nearest to daylight."""
    matrices = _matrices(tags, planes)
    if not matrices:
        return None
    return matrices[min(matrices, key=lambda kelvin: abs(1 / kelvin - 1 / DAYLIGHT))] @ SRGB_TO_XYZ


def as_shot(tags: Tags, planes: int) -> np.ndarray | None:
    """The camera's white balance, which it gives as a neutral reading or as a chromaticity."""
    neutral, white = tags.numbers("AsShotNeutral"), tags.numbers("AsShotWhiteXY")
    if neutral.size != planes and white.size == 2 and (matrices := _matrices(tags, planes)):
        x, y = white
        slope = (x - 0.3320) / (0.1858 - y)  # McCamy's formula (1992) gives the colour temperature.
        kelvin = max(float(np.polyval([449, 3525, 6823.3, 5520.33], slope)), 1)
        # DNG interpolates between the matrices, linearly in the inverse of the temperature.
        known = sorted(matrices, reverse=True)
        weights = [np.interp(1 / kelvin, 1 / np.array(known), one) for one in np.eye(len(known))]
        neutral = np.tensordot(weights, [matrices[k] for k in known], 1) @ (x, y, 1 - x - y)
    return as_gains(1 / neutral) if neutral.size == planes and neutral.min() > 0 else None


def _matrices(tags: Tags, planes: int) -> dict[int, np.ndarray]:
    """The matrix from XYZ to the sensor's planes, by the colour temperature of its light.

    Each is AnalogBalance × CameraCalibration × ColorMatrix. CameraCalibration, which corrects for
    the individual camera, applies only if its signature is the profile's.
    """
    analog = as_gains(tags.numbers("AnalogBalance"))
    signature = tags.data("CameraCalibrationSignature")
    applies = signature == tags.data("ProfileCalibrationSignature")
    matrices = {}
    for number in (3, 2, 1):
        if (matrix := tags.numbers(f"ColorMatrix{number}")).any():
            unit = tags.numbers(f"CameraCalibration{number}")
            unit = unit.reshape(planes, planes) if applies and unit.any() else np.eye(planes)
            unit = unit if analog is None else analog[:, None] * unit
            light = int(tags.numbers(f"CalibrationIlluminant{number}", 0)[0])
            matrices[KELVINS.get(light, 5000)] = unit @ matrix.reshape(planes, 3)
    return matrices
