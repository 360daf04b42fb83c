"""Demosaicing, denoising, deblurring and merging on hand-written Numba and CUDA kernels."""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lpdip import io, metrics, nn, operators
    from lpdip.methods.blurred import RichardsonLucy
    from lpdip.methods.dip import DIP
    from lpdip.methods.pretrained import Pretrained
    from lpdip.methods.tvp import TVp
    from lpdip.methods.vdip import VDIP
    from lpdip.pipeline.demosaic import demosaic
    from lpdip.pipeline.denoise import denoise
    from lpdip.pipeline.merge import merge
    from lpdip.pipeline.restore import restore
    from lpdip.sensor import CFA, Noise, estimate_noise, mosaic
    from lpdip.tv import denoise_tvp, learn_tvp, total_variation

__version__ = "0.3.0"

__all__ = [
    "CFA",
    "DIP",
    "VDIP",
    "Noise",
    "Pretrained",
    "RichardsonLucy",
    "TVp",
    "demosaic",
    "denoise",
    "denoise_tvp",
    "estimate_noise",
    "io",
    "learn_tvp",
    "merge",
    "metrics",
    "mosaic",
    "nn",
    "operators",
    "restore",
    "total_variation",
]

# Each name is imported on first use, so that `import lpdip` costs nothing.
_HOMES = {
    "CFA": "sensor",
    "DIP": "methods.dip",
    "VDIP": "methods.vdip",
    "Noise": "sensor",
    "Pretrained": "methods.pretrained",
    "RichardsonLucy": "methods.blurred",
    "TVp": "methods.tvp",
    "demosaic": "pipeline.demosaic",
    "denoise": "pipeline.denoise",
    "denoise_tvp": "tv",
    "estimate_noise": "sensor",
    "learn_tvp": "tv",
    "merge": "pipeline.merge",
    "mosaic": "sensor",
    "restore": "pipeline.restore",
    "total_variation": "tv",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"lpdip.{_HOMES[name]}"), name)
    if name.isidentifier() and name[0] != "_" and importlib.util.find_spec(f"lpdip.{name}"):
        return importlib.import_module(f"lpdip.{name}")
    raise AttributeError(f"module 'lpdip' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
