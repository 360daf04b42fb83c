"""Parsers for the values of options, as people type them. Each is a `type=` for argparse."""

import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable, Sequence

# These options take a list of numbers, which `join_lists` lets users separate with spaces.
LIST_OPTIONS = (
    "--sigma",
    "--voxel",
    "--gain",
    "--black",
    "--balance",
    "--spacing",
    "--skew",
    "--strength",
    "--crop",
)
LARGEST = 1e18  # float32 can still hold the square of this.
DUMP_TYPES = {
    "uint8": "u1",
    "uint16": "<u2",
    "uint16be": ">u2",
    "int16": "<i2",
    "uint32": "<u4",
    "float32": "<f4",
}


def number(text: str) -> float:
    """A decimal or a fraction, such as 25/255."""
    numerator, _, denominator = text.partition("/")
    try:
        value = float(numerator) / float(denominator or 1)
    except (ValueError, ZeroDivisionError):
        hint = " (decimals take a point)" if "," in text else ""
        raise ArgumentTypeError(f"{text!r} is not a number{hint}") from None
    if math.isnan(value):
        raise ArgumentTypeError(f"{text!r} is not a number")
    if LARGEST < abs(value) < math.inf:
        raise ArgumentTypeError(f"must be at most {LARGEST:g}, not {text}")
    return value


def amount(text: str) -> float:
    """A finite number that may be 0, but not negative."""
    if not 0 <= (value := number(text)) < math.inf:
        raise ArgumentTypeError(f"must be finite and not negative, not {text}")
    return value


def positive(text: str) -> float:
    if not 0 < (value := number(text)) < math.inf:
        raise ArgumentTypeError(f"must be finite and above 0, not {text}")
    return value


def exponent(text: str) -> float:
    if (value := number(text.replace("∞", "inf"))) < 1:
        raise ArgumentTypeError(f"must be from 1 to inf, not {text}")
    return value


def whole(least: int) -> Callable[[str], int]:
    """A parser of whole numbers from `least` upwards."""

    def parse(text: str) -> int:
        if not (text.strip().isdecimal() and int(text) >= least):
            raise ArgumentTypeError(f"must be a whole number from {least}, not {text!r}")
        return int(text)

    return parse


def several(one: Callable[[str], float], *counts: int) -> Callable[[str], float | list[float]]:
    """A parser of a list such as 1,2,3, whose length must be among `counts`, if any are given.

    `one` parses each item. A list of one item gives that item alone.
    """

    def parse(text: str) -> float | list[float]:
        values = [one(part) for part in _items(text)]
        if counts and len(values) not in counts:
            allowed = " or ".join(map(str, counts))
            raise ArgumentTypeError(f"takes {allowed} values, not {text!r} (decimals take a point)")
        return values if len(values) > 1 else values[0]

    return parse


def _items(text: str) -> list[str]:
    """The items of a list such as "1,2", "1; 2" or "(1, 2)"."""
    return re.split(r"[,;\s]+", text.strip("()[], "))


def size(text: str) -> tuple[int, int]:
    """WIDTHxHEIGHT, as sensors are named, to (height, width)."""
    found = re.fullmatch(r"\s*(\d+)\s*[xX×*]\s*(\d+)\s*", text)
    if not found:
        raise ArgumentTypeError(f"must be WIDTHxHEIGHT, such as 1920x1080, not {text!r}")
    return int(found[2]), int(found[1])


def factor(text: str) -> float:
    """From 0 to 10, or a percentage such as 70%."""
    value = number(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 <= value <= 10:
        raise ArgumentTypeError(f"must be from 0 to 1, or up to 10 to smooth more, not {text}")
    return value


def strength(text: str) -> float | list[float]:
    # "1,5" may be a decimal comma or two strengths. "1,0" and "0,1" are taken as two.
    if re.fullmatch(r"\d,(?![01]$)\d+", text.strip()):
        raise ArgumentTypeError(f"{text} is ambiguous: decimals take a point, as in 1.5 or 1,2.0")
    return several(factor, 1, 2)(text)


def rectangle(text: str) -> list[int]:
    parts = _items(text)
    if len(parts) != 4 or not all(map(str.isdecimal, parts)) or not all(map(int, parts[2:])):
        raise ArgumentTypeError(f"must be X,Y,WIDTH,HEIGHT in pixels, not {text!r}")
    return list(map(int, parts))


def join_lists(arguments: Sequence[str]) -> list[str]:
    """Let `--sigma 1 2 3` and `--sigma 1, 2, 3` mean `--sigma 1,2,3`."""
    joined: list[str] = []
    for word in arguments:
        if len(joined) > 1 and joined[-2] in LIST_OPTIONS and re.fullmatch(r"\d*\.?\d+,?", word):
            joined[-1] += f",{word}"
        else:
            joined.append(word)
    return joined
