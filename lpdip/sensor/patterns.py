"""The filter arrays that have names, and arrays spelled as rows of letters."""

import math
import re

import numpy as np

# Ideal filters: each passes a primary whole or not at all, so W gathers three times the light.
LETTERS = {
    "R": (1, 0, 0),
    "G": (0, 1, 0),
    "B": (0, 0, 1),
    "C": (0, 1, 1),
    "M": (1, 0, 1),
    "Y": (1, 1, 0),
    "W": (1, 1, 1),
}
ROWS = {
    "xtrans": "GBGGRG/RGRBGB/GBGGRG/GRGGBG/BGBRGR/GRGGBG",
    "lukac": "GR/GB/RG/BG",
    "quad": "RRGG/RRGG/GGBB/GGBB",
    "nona": "RRRGGG/RRRGGG/RRRGGG/GGGBBB/GGGBBB/GGGBBB",
    "kodak-rgbw": "WBWG/BWGW/WGWR/GWRW",
}
# The first row; the second swaps each adjacent pair.
HIRAKAWA = {
    "hirakawa-a": ((1, 0, 0.5), (0, 1, 0.5), (0.5, 1, 0), (0.5, 0, 1)),
    "hirakawa-b": ((0.5, 0, 0.5), (0, 1, 0), (0, 0.5, 0.5), (0.5, 0.5, 0)),
}
NAMES = ("RGGB", "BGGR", "GRBG", "GBRG", *ROWS, *HIRAKAWA)

# OpenCV names a Bayer array after the second and third pixels of its second row.
OPENCV = {"BG": "RGGB", "GB": "GRBG", "RG": "BGGR", "GR": "GBRG"}


def parse(text: str) -> np.ndarray:
    """The (height, width, 3) responses of the tile that `text` names or spells."""
    for name in (*ROWS, *HIRAKAWA):
        if re.sub(r"[-_\s]", "", text.lower()) == name.replace("-", ""):
            if name in ROWS:
                return parse(ROWS[name])
            row = np.array(HIRAKAWA[name], float)
            return np.stack([row, row[[1, 0, 3, 2]]])
    rows = _rows(text)
    if len({len(row) for row in rows}) > 1:
        raise ValueError(f"cfa {text!r} has rows of different lengths")
    return np.array([[LETTERS[letter] for letter in row] for row in rows], float)


def _rows(text: str) -> list[str]:
    rows = re.split(r"[/,;\s]+", text.upper().strip(" \t\r\n/"))
    letters = "".join(rows)
    if pair := re.fullmatch(r"(?:BAYER_?)?(BG|GB|RG|GR)", letters):
        raise ValueError(
            f"cfa {text!r} is ambiguous: OpenCV's {pair[1]} means {OPENCV[pair[1]]}, but a "
            f"camera's means {OPENCV[pair[1]][::-1]}. Give all four letters, from the top left"
        )
    known = bool(letters) and set(letters) <= set(LETTERS)
    if known and len(rows) > 1 and len(rows) < len(letters):
        return rows
    side = math.isqrt(len(letters))
    if known and len(rows) > 1 and re.search(r"[/\n]", text.strip()):  # one letter a row
        if side * side != len(letters):
            return rows
        raise ValueError(
            f"cfa {text!r} is ambiguous: for a {side}×{side} tile write {letters}, and for "
            f"stripes {'/'.join(2 * row for row in rows)}"
        )
    if not known or side < 2 or side * side != len(letters):
        raise ValueError(
            f"cfa {text!r} is unknown. Give one of {', '.join(NAMES)}, or rows of the letters "
            f"{''.join(LETTERS)} such as GR/GB/RG/BG"
        )
    rows = [letters[start : start + side] for start in range(0, len(letters), side)]
    if side == 2 and "C" in letters and not set(letters) & set("MY"):
        raise ValueError(
            f"cfa {text!r} is ambiguous: for clear filters write {letters.replace('C', 'W')}, "
            f"and for cyan ones {'/'.join(rows)}"
        )
    return rows
