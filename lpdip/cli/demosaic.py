"""`lpdip demosaic`."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lpdip.cli import batch, console
from lpdip.cli.options import DEPTHS, ArrayChoice, StatedNoise, check_units, method_of
from lpdip.cli.values import DUMP_TYPES
from lpdip.io import MosaicFile, read_mosaic
from lpdip.io.files import suffix_of
from lpdip.io.formats import CAMERA_SUFFIXES, FITS, FORMATS, READABLE
from lpdip.io.geometry import Crop
from lpdip.methods.protocol import Method
from lpdip.pipeline.demosaic import demosaic
from lpdip.sensor import CFA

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
        part = file.cropped(Crop(*options.crop)) if options.crop else file
        part.check_output(target, dtype)
        check_units("--sigma", options.sigma, file.white)
        # From the whole frame, so that a crop is a true preview.
        stated = StatedNoise(options.sigma, options.gain)
        noise, remark = stated.completed(cfa, file.estimate_noise, file.noise)
        if file.camera and not (options.keep_hot_pixels or np.any(noise.variance(file.white))):
            file.mark_hot_pixels()  # with no noise to judge by, `demosaic` would keep them
        file = replace(file, noise=noise)
        file = file.cropped(Crop(*options.crop)) if options.crop else file
        rgb = file.restore(
            demosaic,
            method=self.method,
            sigma=file.noise,
            strength=options.strength,
            keep_defects=options.keep_hot_pixels,
            rng=options.seed,
            device=options.device,
            tile=options.tile,
            callback=lambda step: report(step.fraction),
        )
        file = replace(file, metadata=file.metadata.but(software=software()))
        file.write(target, rgb, options.linear, dtype, overwrite_rgb=True)
        return remark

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


def run(options: Namespace) -> int:
    if options.type and not options.size:
        raise ValueError("--type describes a dump with no header, which needs --size too")
    array = None if options.cfa is None else ArrayChoice.parse(options.cfa)
    job = Demosaic(options, array, method_of(options))
    return batch.run(job, options, DUMP_SUFFIXES if options.size else MOSAIC_SUFFIXES)
