"""A FITS header's world coordinates, on a grid that is cropped or `factor` times as dense."""

import re
from typing import Any

# In the keys, the group is an axis. A last letter names a further system of coordinates.
POSITION = re.compile(r"(?:CRPIX|LTV)([12])[A-Z]?")  # LTV and LTM are IRAF's physical pixels
PLATE_CORNER = re.compile(r"CNPIX([12])")  # of the Digitized Sky Survey
PC = re.compile(r"PC0*([1-9])[_0]+([1-9])([A-Z]?)")  # PC1_2, or the older PC001002
SIP = re.compile(r"[AB]P?_(\d+)_(\d+)")  # polynomials in pixels
# Keys that scale with a power of the density of pixels.
POWERS = {
    re.compile(r"CD0*[1-9][_0]+[12][A-Z]?|[XY]PIX(EL)?SZ|PIXSIZE[12]|(PIXSCAL|SECPIX)[E12]?"): -1,
    re.compile(r"PIXAR_(SR|A2)"): -2,
    re.compile(r"LTM[12]_[12]|[AB]_DMAX"): 1,
}
SECTIONS = ("DATASEC", "TRIMSEC", "BIASSEC", "CCDSEC", "DETSEC", "AMPSEC")  # of the old grid
LOOKUP_TABLES = {"WCSDVARR": r"CPDIS\d", "D2IMARR": r"D2IMDIS\d|AXISCORR"}  # and their keys
PER_PIXEL = re.compile(r"(/|per ).*pix|pix[a-z]*[*^( ]*-1", re.IGNORECASE)


def refers_to(header: Any, extension: str) -> bool:
    """Whether the coordinates need an extension: a table of distortion, or one of a -TAB axis."""
    if extension in LOOKUP_TABLES:
        return any(re.match(LOOKUP_TABLES[extension], key) for key in header)
    return extension in (str(name).upper() for name in header["PS*_0*"].values())


def is_per_pixel(header: Any) -> bool:
    return PER_PIXEL.search(str(header.get("BUNIT"))) is not None


def without(header: Any, keys: tuple[str, ...]) -> Any:
    """A copy without these cards."""
    header = header.copy()
    for key in keys:
        header.remove(key, ignore_missing=True, remove_all=True)
    return header


def regridded(header: Any, top: int, left: int, factor: int) -> Any:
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
    return re.fullmatch(r"(?:CTYPE|CRVAL|CDELT)[12]([A-Z]?)", key)


def _scale_matrix(header: Any, system: str, factor: int) -> None:
    """A step along the pixel axis j moves the world axis i by CDELTi PCi_j."""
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
        header[key] *= float(factor) ** ((row <= 2 and not in_pc) - (column <= 2))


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
    """FITS counts from 1, at the middle of a pixel."""
    return factor * (position - start - 0.5) + 0.5
