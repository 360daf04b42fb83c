"""The methods that restore a tile, and their names."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lpdip.methods.protocol import Method

# The class of `lpdip`, and the settings, that each name stands for.
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "pretrained": ("Pretrained", {}),
    "vdip": ("VDIP", {}),
    "vdip+bm3d": ("VDIP", {"bm3d": True}),
    "dip": ("DIP", {}),
    "tvp": ("TVp", {}),
    "rl": ("RichardsonLucy", {}),
}
DEFAULT_METHOD = "pretrained"


def as_method(method: "Method | str") -> "Method":
    """The method that a name stands for. Only that one is imported."""
    if isinstance(method, str):
        if (name := method.strip().lower()) not in METHODS:
            raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
        kind, settings = METHODS[name]
        return getattr(importlib.import_module("lpdip"), kind)(**settings)
    if isinstance(method, type) or not (hasattr(method, "layout") and hasattr(method, "prepare")):
        raise TypeError(f"method must be a name, or settings such as lpdip.VDIP(), not {method!r}")
    return method
