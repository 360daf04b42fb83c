"""The section of gpu.py that times each demosaicing method."""

import lpdip
from bench import common
from bench.gpu.tools import SIGMA, carrying_on


def methods(setting):
    """Each method on a 768×512 photograph: Random2 at the middle noise level, NumPy in and out."""
    shape = setting.size((512, 768), (16, 16))
    name, _ = setting.photograph(shape)
    rgb, cfa, raw = setting.noisy_mosaic(shape)
    tiny = setting.size({}, {"width": 8, "skip": 4, "steps": 2})
    for label, method in {
        "VDIP()": lambda: lpdip.VDIP(**tiny),
        "TVp()": lambda: lpdip.TVp(),
        "Pretrained()": lambda: lpdip.Pretrained(),
        "Pretrained.best()": lambda: lpdip.Pretrained.best(**setting.size({}, {"steps": 1})),
        "DIP()": lambda: lpdip.DIP(**tiny),
        "VDIP.paper()": lambda: lpdip.VDIP.paper(**tiny),
    }.items():

        def restore(method=method):
            return lpdip.demosaic(raw, cfa, method(), SIGMA, rng=0, device="cuda")

        def rows(label=label, restore=restore):
            image, first = common.timed(restore)
            yield {
                "method": label,
                "photograph": name,
                "first call, s": first,
                "again, s": common.timed(restore)[1] if first < 12 else None,
                "CPSNR, dB": lpdip.metrics.cpsnr(image.clip(0, 1), rgb),
            }

        yield from carrying_on(label, rows())
