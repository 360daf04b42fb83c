"""Moving a FITS header's world coordinate system (WCS) to a cropped or enlarged grid.

The new grid starts at (`top`, `left`) of the old one, and is `factor` times as dense. In a header,
CRPIX is the reference pixel, and CRVAL is its place on the sky. The step from pixel to pixel is the
matrix CD, or else the scales CDELT times the matrix PC. Distortion is given by polynomials (SIP) or
by tables in extensions. Axis 1 runs along a row, and axis 2 along a column.
"""

import re
from typing import Any

# In these keys, the group is an axis. A last letter names a further system of coordinates.
POSITION = re.compile(r"(?:CRPIX|LTV)([12])[A-Z]?")  # LTV and LTM give IRAF's physical pixels.
PLATE_CORNER = re.compile(r"CNPIX([12])")  # A cutout's corner on a Digitized Sky Survey plate.
PC = re.compile(r"PC0*([1-9])[_0]+([1-9])([A-Z]?)")  # PC1_2, or the older PC001002.
SIP = re.compile(r"[AB]P?_(\d+)_(\d+)")  # The groups are a term's powers of the two pixel axes.
# Keys that scale with a power of the density of pixels.
POWERS = {
    re.compile(r"CD0*[1-9][_0]+[12][A-Z]?|[XY]PIX(EL)?SZ|PIXSIZE[12]|(PIXSCAL|SECPIX)[E12]?"): -1,
    re.compile(r"PIXAR_(SR|A2)"): -2,
    re.compile(r"LTM[12]_[12]|[AB]_DMAX"): 1,
}
# These keys name rectangles of the old grid, and so are dropped.
SECTIONS = ("DATASEC", "TRIMSEC", "BIASSEC", "CCDSEC", "DETSEC", "AMPSEC")
# The extensions that hold tables of distortion, and the keys by which a header refers to them.
LOOKUP_TABLES = {"WCSDVARR": r"CPDIS\d", "D2IMARR": r"D2IMDIS\d|AXISCORR"}
PER_PIXEL = re.compile(r"(/|per ).*pix|pix[a-z]*[*^( ]*-1", re.IGNORECASE)


def refers_to(header: Any, extension: str) -> bool:
    """Whether the coordinates need an extension: a table of distortion, or one of a -TAB axis."""
    if extension in LOOKUP_TABLES:
        return any(re.match(LOOKUP_TABLES[extension], key) for key in header)
    return extension in (str(name).upper() for name in header["PS*_0*"].values())


def is_per_pixel(header: Any) -> bool:
    """Whether the values' unit is a flux for each pixel, such as Jy/pixel."""
    return PER_PIXEL.search(str(header.get("BUNIT"))) is not None


def without(header: Any, keys: tuple[str, ...]) -> Any:
    """A copy without these cards."""
    header = header.copy()
    for key in keys:
        header.remove(key, ignore_missing=True, remove_all=True)
    return header


def regridded(header: Any, top: int, left: int, factor: int) -> Any:
    """A copy for the new grid. Keys that were left to their defaults are first written out."""
    header, start = without(header, SECTIONS), {"1": left, "2": top}
    for system in {found[1] for key in header if (found := _names_system(key))}:
        for axis in "12":
            header.setdefault(f"CRPIX{axis}{system}", 0.0)
        if factor > 1:
            _scale_matrix(header, system, factor)
    if any(key.startswith(("LTV", "LTM")) for key in header):
        header.extend([("LTV1", 0.0), ("LTV2", 0.0), ("LTM1_1", 1.0), ("LTM2_2", 1.0)], unique=True)
    for key in {key for key, value in header.items() if isinstance(value, int | float)}:
        if found := POSITION.fullmatch(key):
            header[key] = _moved(header[key], start[found[1]], factor)
        elif found := PLATE_CORNER.fullmatch(key):
            header[key] = factor * (header[key] + start[found[1]])
        elif powers := SIP.fullmatch(key):
            header[key] *= float(factor) ** (1 - int(powers[1]) - int(powers[2]))
        elif power := next((n for keys, n in POWERS.items() if keys.fullmatch(key)), 0):
            header[key] *= float(factor) ** power
    return header


def _names_system(key: str) -> re.Match | None:
    """A match if the key belongs to a system of coordinates. Its group is the system's letter."""
    return re.fullmatch(r"(?:CTYPE|CRVAL|CDELT)[12]([A-Z]?)", key)


def _scale_matrix(header: Any, system: str, factor: int) -> None:
    """Divide the steps by `factor`, in place. One along pixel axis j is CDELTi PCi_j along i."""
    terms = {
        (int(found[1]), int(found[2])): key
        for key in header
        if (found := PC.fullmatch(key)) and found[3] == system
    }
    # Programs look for the scale in CDELT, so it goes there, unless PC holds it already or a
    # distortion acts between the two.
    in_pc = terms and (header.get(f"CDELT1{system}", 1) == 1 or f"CQDIS1{system}" in header)
    for axis in (1, 2):
        if in_pc:
            header.setdefault(terms.setdefault((axis, axis), f"PC{axis}_{axis}{system}"), 1.0)
        elif (key := f"CDELT{axis}{system}") in header or f"CD{axis}_{axis}{system}" not in header:
            header[key] = header.get(key, 1.0) / factor
    for (row, column), key in terms.items():
        # Steps along the two enlarged axes shrink. A row whose CDELT shrank makes up for that.
        power = int(row <= 2 and not in_pc) - int(column <= 2)
        header[key] *= float(factor) ** power


def regridded_table(data: Any, header: Any, top: int, left: int, factor: int) -> Any:
    """A table of distortion holds shifts in pixels, at places that are counted in pixels."""
    if header["EXTNAME"] not in LOOKUP_TABLES:
        return data, header
    header = header.copy()
    for axis, start in ((1, left), (2, top)):
        header[f"CRVAL{axis}"] = _moved(header.get(f"CRVAL{axis}", 0), start, factor)
        header[f"CDELT{axis}"] = factor * header.get(f"CDELT{axis}", 1.0)
    return factor * data, header


def _moved(position: float, start: int, factor: int) -> float:
    """A position on the new grid. FITS counts from 1, at the middle of the first pixel."""
    return factor * (position - start - 0.5) + 0.5
