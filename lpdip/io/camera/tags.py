"""A DNG's tags, and which of them stay true of its restored image."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tifffile import DATATYPE, TIFF

FRACTIONS = (DATATYPE.RATIONAL, DATATYPE.SRATIONAL)
DENOMINATOR = 1_000_000  # Fractions are written in millionths.

# These tags describe the sensor's colour planes, so they hold only if the result has those planes.
CALIBRATION = (
    *(
        f"{name}{number}"
        for name in ("ColorMatrix", "CalibrationIlluminant", "CameraCalibration", "ForwardMatrix")
        for number in (1, 2, 3)
    ),
    *("IlluminantData1", "IlluminantData2", "IlluminantData3", "AnalogBalance"),
    *("CameraCalibrationSignature", "ProfileCalibrationSignature", "AsShotICCProfile"),
    *("AsShotPreProfileMatrix", "CurrentICCProfile", "CurrentPreProfileMatrix"),
)
# These tags say how to develop the image, and hold for any result.
RENDERING = (
    *("UniqueCameraModel", "LocalizedCameraModel", "LensInfo", "ColorimetricReference"),
    *("BaselineExposure", "BaselineExposureOffset", "BaselineNoise", "BaselineSharpness"),
    *("LinearResponseLimit", "ShadowScale", "DefaultBlackRender", "AsShotProfileName"),
    *("ProfileName", "ProfileGroupName", "ProfileCopyright", "ProfileEmbedPolicy"),
    *("ProfileHueSatMapDims", "ProfileHueSatMapData1", "ProfileHueSatMapData2"),
    *("ProfileHueSatMapData3", "ProfileHueSatMapEncoding", "ProfileLookTableDims"),
    *("ProfileLookTableData", "ProfileLookTableEncoding", "ProfileToneCurve"),
    *("ProfileDynamicRange", "RGBTables", "TimeCodes", "FrameRate", "TStop", "ReelName"),
    *("DefaultUserCrop", "AntiAliasStrength", "ChromaBlurRadius"),
)
# These tags use coordinates over the whole active area, so an image that has them is not cropped.
OVER_ACTIVE_AREA = ("OpcodeList3", "ProfileGainTableMap", "ProfileGainTableMap2")
# These tags go in the directory of the pixels. All others go in the file's first directory.
BESIDE_PIXELS = (
    *("WhiteLevel", "DefaultCropOrigin", "DefaultCropSize", "DefaultUserCrop", "OpcodeList3"),
    *("AntiAliasStrength", "ChromaBlurRadius", "ProfileGainTableMap", "NoiseReductionApplied"),
)


class Tags:
    """The tags of a raw image's `page`, by name. The file's first directory supplies the rest."""

    def __init__(self, page: Any) -> None:
        self._file = page.parent
        self._tags = {tag.code: tag for tag in (*self._file.pages.first.tags, *page.tags)}

    def __contains__(self, name: str) -> bool:
        return code_of(name) in self._tags

    def numbers(self, name: str, default: ArrayLike = ()) -> np.ndarray:
        """The tag's values as a 1-D array of floats. A fraction over zero counts as 0."""
        if name not in self:
            return np.array(default, float, ndmin=1)
        values = self._stored(name).astype(float)
        if self._tags[code_of(name)].dtype not in FRACTIONS:
            return values
        numerator, denominator = values.reshape(-1, 2).T
        return np.divide(numerator, denominator, np.zeros_like(numerator), where=denominator != 0)

    def data(self, name: str) -> bytes:
        """The tag's bytes, which are empty if the file lacks it."""
        return self._stored(name).tobytes() if name in self else b""

    def entries(self, names: tuple[str, ...]) -> dict[str, tuple]:
        """The (type, count, value) of each named tag that the file has, for tifffile to write."""
        entries = {}
        for name in filter(self.__contains__, names):
            tag, values = self._tags[code_of(name)], self._stored(name)
            value = values.tobytes() if values.dtype == np.uint8 else values.tolist()
            entries[name] = (tag.dtype, tag.count, value)
        return entries

    def _stored(self, name: str) -> np.ndarray:
        """The tag's values, read from the file: tifffile's own vary in type with their count."""
        tag, file = self._tags[code_of(name)], self._file.filehandle
        kind = np.dtype(tag.dataformat[-1].replace("s", "B"))
        file.seek(tag.valueoffset)
        return np.frombuffer(file.read(tag.valuebytecount), kind.newbyteorder(self._file.byteorder))


def code_of(name: str) -> int:
    """The number of a tag. tifffile knows all that are used here but IlluminantData3."""
    return 52535 if name == "IlluminantData3" else TIFF.TAGS[name]


def fractions(values: ArrayLike, signed: bool = False) -> tuple:
    """The (type, count, value) of a tag that holds `values` as rational numbers."""
    parts = [part for x in np.ravel(values) for part in (round(x * DENOMINATOR), DENOMINATOR)]
    return DATATYPE.SRATIONAL if signed else DATATYPE.RATIONAL, len(parts) // 2, parts
