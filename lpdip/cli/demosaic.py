"""`lpdip demosaic`."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lpdip.cli import batch, console
from lpdip.cli.options import DEPTHS, ArrayChoice, check_units, method_of, noise_of
from lpdip.cli.values import DUMP_TYPES
from lpdip.io import MosaicFile, read_mosaic
from lpdip.io.files import suffix_of
from lpdip.io.formats import CAMERA_SUFFIXES, FITS, FORMATS, READABLE
from lpdip.methods.protocol import Method
from lpdip.pipeline.demosaic import demosaic
from lpdip.sensor import CFA, Noise

# The JPEG that a camera saves beside each raw file is not a mosaic.
COLOUR_SUFFIXES = {".jpg", ".jpeg", ".webp", ".ppm"}
MOSAIC_SUFFIXES = {*CAMERA_SUFFIXES, *READABLE} - COLOUR_SUFFIXES
DUMP_SUFFIXES = {".raw", ".bin", ".dat"}


@dataclass(frozen=True)
class Demosaic:
    options: Namespace
    array: ArrayChoice | None
    method: Method

    def suffix_for(self, source: Path) -> str:
        suffix = suffix_of(source).removesuffix(".fz")
        return suffix if suffix in (".png", ".npy") or FORMATS.get(suffix) is FITS else ".tif"

    def __call__(
        self,
        source: Path,
        target: Path,
        software: Callable[[], str],
        report: Callable[[float], None],
    ) -> str:
        options, dtype = self.options, DEPTHS[self.options.depth]
        file, cfa = self._read(source)
        file.check_output(target, dtype)
        check_units("--sigma", options.sigma, file.white)
        if not options.keep_hot_pixels:
            file.mark_hot_pixels()
        noise, remark = self._noise(file, cfa)
        rgb = file.restore(
            demosaic,
            method=self.method,
            sigma=noise,
            rng=options.seed,
            device=options.device,
            tile=options.tile,
            callback=lambda step: report(step.fraction),
        )
        file = replace(file, metadata=file.metadata.but(software=software()))
        file.write(target, rgb, options.linear, dtype, overwrite_rgb=True)
        return remark

    def _noise(self, file: MosaicFile, cfa: CFA) -> tuple[Noise, str]:
        """What the options leave out is measured, except that --sigma 0 alone means no noise."""
        sigma, gain = self.options.sigma, self.options.gain
        given = noise_of(sigma, gain, cfa)
        if given and sigma is not None and (gain is not None or not np.any(sigma)):
            return replace(file.noise or given, sigma=given.sigma, gain=given.gain), ""
        noise = file.estimate_noise(
            sigma=given.sigma if given and gain is None else None, gain=gain
        )
        unstated = (name for name in ("sigma", "gain") if getattr(self.options, name) is None)
        return noise, "measured " + ", ".join(f"{n} {_brief(getattr(noise, n))}" for n in unstated)

    def _read(self, source: Path) -> tuple[MosaicFile, CFA]:
        options, dump_type = self.options, DUMP_TYPES[self.options.type or "uint16"]
        if suffix_of(source) in DUMP_SUFFIXES - CAMERA_SUFFIXES and not options.size:
            raise ValueError(f"{source} has no header: give its --size, such as 1920x1080")
        given = self.array.cfa if self.array else None
        with console.native_errors_hidden():
            file = read_mosaic(
                source,
                given,
                options.black,
                options.white,
                options.size,
                dump_type,
                balance=options.balance,
            )
        cfa = self.array.over(file.raw.shape) if self.array else file.cfa
        if cfa is None:
            raise ValueError(f"{source} does not name its filter array: give --cfa, such as RGGB")
        return replace(file, cfa=cfa), cfa


def _brief(levels: float | np.ndarray) -> str:
    """One value if all the colours agree, and otherwise each one's."""
    texts = [f"{level:.3g}" for level in np.ravel(levels)]
    return ",".join(texts) if 1 < len(set(texts)) <= len(texts) <= 4 else f"{np.mean(levels):.3g}"


def run(options: Namespace) -> int:
    if options.type and not options.size:
        raise ValueError("--type describes a dump with no header, which needs --size too")
    array = None if options.cfa is None else ArrayChoice.parse(options.cfa)
    job = Demosaic(options, array, method_of(options))
    return batch.run(job, options, DUMP_SUFFIXES if options.size else MOSAIC_SUFFIXES)
