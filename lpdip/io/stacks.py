"""What a file says about its axes: which are space, time or channels, and how far apart."""

from dataclasses import dataclass, field
from typing import Any

# The length of each unit in micrometres. Files spell µ with either of two Unicode characters.
MICROMETRES = {
    **dict.fromkeys(("µm", "μm", "um", "micron", "microns", "micrometer"), 1.0),
    **{"m": 1e6, "cm": 1e4, "mm": 1e3, "nm": 1e-3, "Å": 1e-4, "pm": 1e-6},
    **dict.fromkeys(("in", "inch"), 25400.0),
    **{"meter": 1e6, "centimeter": 1e4, "millimeter": 1e3, "nanometer": 1e-3, "angstrom": 1e-4},
}
SPACE = "ZYX"
UNLABELLED = "QI"  # tifffile's letters for an unknown axis, and for a plain sequence of pages.


@dataclass(frozen=True, eq=False)
class Origin:
    """A file's own description of its image, which is copied to a result of the same shape."""

    kind: str = ""  # "zarr", or tifffile's name: "ome", "imagej", "lsm", "shaped" and so on.
    shape: tuple[int, ...] = ()  # The picture's shape when it was read.
    white: float | None = None  # The picture's white when it was read.
    description: Any = None  # OME-XML, ImageJ's entries, or tifffile's JSON for each image.
    images: tuple[int, ...] = ()  # The numbers of the file's images that the picture holds.
    options: dict[str, Any] = field(default_factory=dict)  # Arguments for `TiffWriter.write`.


@dataclass(frozen=True, eq=False)
class Stack:
    """The axes of an image or a stack, and their calibration.

    Attributes
    ----------
    axes : str
        One letter per axis, in the file's order: X, Y and Z for space, T for time, C for channels,
        E for a spectrum, S for a pixel's samples (RGB), R for separate images such as wells, and
        Q or I if unknown.
    voxel : dict
        The distance between samples along "X", "Y" and "Z", where the file gives it.
    unit : str
        The unit of `voxel`: "µm", or "pixel" if only the ratios are known.
    interval : float or None
        The seconds between time points.
    channel_names : tuple of str
    durations : tuple of float or None
        The milliseconds of each frame of an animation, or None if it is not one.
    loops : int
        How often an animation plays, or 0 if it never stops.

    Examples
    --------
    >>> Stack("ZCYX", {"Z": 2.0, "Y": 0.5, "X": 0.5}).spacing("ZYX")
    [4.0, 1.0, 1.0]
    """

    axes: str = ""
    voxel: dict[str, float] = field(default_factory=dict)
    unit: str = "µm"
    interval: float | None = None
    channel_names: tuple[str, ...] = ()
    durations: tuple[float, ...] | None = None
    loops: int = 0
    origin: Origin = field(default_factory=Origin, repr=False)

    @property
    def channel(self) -> str:
        """The letter of the channel axis, which a `Picture` holds last; "" if there is none."""
        return next((letter for letter in "SC" if letter in self.axes), "")

    def spacing(self, axes: str) -> list[float]:
        """The step along each of `axes`, over the finer of the X and Y steps, or 1 if unknown."""
        pixel = min((self.voxel[axis] for axis in "XY" if axis in self.voxel), default=None)
        return [self.voxel.get(axis, pixel) / pixel if pixel else 1.0 for axis in axes]


def voxel_of(sizes: dict[str, tuple[float, str]]) -> dict[str, Any]:
    """The `voxel` and `unit` of a `Stack`, from each axis's size and unit."""
    sizes = {axis: entry for axis, entry in sizes.items() if 0 < entry[0] < float("inf")}
    if all(unit in MICROMETRES for _, unit in sizes.values()):
        return {"voxel": {axis: size * MICROMETRES[unit] for axis, (size, unit) in sizes.items()}}
    # Sizes in an unknown unit still give their ratios, if all have that same unit.
    alike = len({unit for _, unit in sizes.values()}) == 1
    return {"voxel": {axis: size for axis, (size, _) in sizes.items() if alike}, "unit": "pixel"}
