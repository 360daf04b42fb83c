"""A DNG's tags, and which of them stay true of its restored image."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tifffile import DATATYPE, TIFF

FRACTIONS = (DATATYPE.RATIONAL, DATATYPE.SRATIONAL)
DENOMINATOR = 1_000_000

# These describe the sensor's planes, so they hold only while the result has those planes.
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
# These place things on the whole active area, so an image that has them keeps its margins.
OVER_ACTIVE_AREA = ("OpcodeList3", "ProfileGainTableMap", "ProfileGainTableMap2")
# These belong beside the pixels, and all others in the file's first directory.
BESIDE_PIXELS = (
    *("WhiteLevel", "DefaultCropOrigin", "DefaultCropSize", "DefaultUserCrop", "OpcodeList3"),
    *("AntiAliasStrength", "ChromaBlurRadius", "ProfileGainTableMap", "NoiseReductionApplied"),
)


class Tags:
    """Those of the raw image, and then those of the file's first directory."""

    def __init__(self, page: Any) -> None:
        self._file = page.parent
        self._tags = {tag.code: tag for tag in (*self._file.pages.first.tags, *page.tags)}

    def __contains__(self, name: str) -> bool:
        return code_of(name) in self._tags

    def numbers(self, name: str, default: ArrayLike = ()) -> np.ndarray:
        if name not in self:
            return np.array(default, float, ndmin=1)
        values = self._stored(name).astype(float)
        if self._tags[code_of(name)].dtype not in FRACTIONS:
            return values
        above, below = values.reshape(-1, 2).T
        return np.divide(above, below, out=np.zeros_like(above), where=below != 0)

    def data(self, name: str) -> bytes:
        return self._stored(name).tobytes() if name in self else b""

    def entries(self, names: tuple[str, ...]) -> dict[str, tuple]:
        """The type, count and value of those that are there, as tifffile writes them."""
        entries = {}
        for name in filter(self.__contains__, names):
            tag, values = self._tags[code_of(name)], self._stored(name)
            value = values.tobytes() if values.dtype == np.uint8 else values.tolist()
            entries[name] = (tag.dtype, tag.count, value)
        return entries

    def _stored(self, name: str) -> np.ndarray:
        """From the file, since the type of tifffile's own value depends on its count."""
        tag, file = self._tags[code_of(name)], self._file.filehandle
        kind = np.dtype(tag.dataformat[-1].replace("s", "B"))
        file.seek(tag.valueoffset)
        return np.frombuffer(file.read(tag.valuebytecount), kind.newbyteorder(self._file.byteorder))


def code_of(name: str) -> int:
    return 52535 if name == "IlluminantData3" else TIFF.TAGS[name]  # which tifffile does not name


def fractions(values: ArrayLike, signed: bool = False) -> tuple:
    """The entry of a tag of rational numbers."""
    parts = [part for x in np.ravel(values) for part in (round(x * DENOMINATOR), DENOMINATOR)]
    return FRACTIONS[signed], len(parts) // 2, parts
