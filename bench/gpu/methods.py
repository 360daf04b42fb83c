"""The sections of gpu.py that time whole calls."""

import time
from functools import partial

import numpy as np
from scipy import ndimage

import lpdip
from bench import common
from bench.gpu.tools import SIGMA, carrying_on
from bench.quality.vdip_published import ARRAYS, BY_ARRAY
from lpdip_kernels import open_kernels


def methods(setting):
    """Each method on a 768×512 photograph: Random2 at the middle noise level, NumPy in and out."""
    shape = setting.size((512, 768), (16, 16))
    name, _ = setting.photograph(shape)
    rgb, cfa, raw = setting.noisy_mosaic(shape)
    tiny = setting.size({}, {"width": 8, "skip": 4, "steps": 2})
    for label, method in {
        "VDIP()": lpdip.VDIP(**tiny),
        "TVp()": lpdip.TVp(),
        "Pretrained()": lpdip.Pretrained(setting.weights),
        "Pretrained.best()": lpdip.Pretrained.best(
            weights=setting.weights, **setting.size({}, {"steps": 1})
        ),
        "DIP()": lpdip.DIP(**tiny),
    }.items():
        call = partial(lpdip.demosaic, raw, cfa, method, SIGMA, rng=0, device="cuda")
        yield from carrying_on(label, _timed(label, name, call, rgb))


def paper(setting):
    """`VDIP.paper()` at its published width on whole photographs, for as long as time allows."""
    method = lpdip.VDIP.paper(**setting.size({"width": 128}, {"width": 8, "skip": 4, "steps": 2}))
    published = BY_ARRAY["middle"]["CPSNR"][ARRAYS.index("random2")]
    for name, rgb in setting.photographs(setting.size(None, 1)).items():
        rgb = setting.size(rgb, rgb[:16, :16])
        cfa = lpdip.CFA.random(rgb.shape[:2], ratio=(1, 2, 1), rng=0)
        raw = lpdip.mosaic(rgb, cfa, SIGMA, rng=0)
        call = partial(lpdip.demosaic, raw, cfa, method, SIGMA, rng=0, device="cuda")
        image, seconds = common.timed(call)
        yield {
            "photograph": name,
            "seconds": seconds,
            "CPSNR, dB": lpdip.metrics.cpsnr(image.clip(0, 1), rgb),
            "the paper's mean on Kodak": published,
        }
        if time.monotonic() + 1.2 * seconds > setting.deadline:
            return


def defaults(setting):
    """Each job at 768×512 with no options, noise estimate included, and a 24-megapixel mosaic."""
    shape = setting.size((512, 768), (16, 16))
    name, jobs = setting.photograph(shape)[0], setting.jobs(shape)
    rgb = setting.photograph(setting.size((4000, 6000), (16, 24)))[1]
    jobs["demosaic, 24 MP"] = jobs["demosaic"][0], lpdip.mosaic(rgb, "RGGB", SIGMA, rng=0), rgb
    for label, (function, readings, truth) in jobs.items():
        call = partial(function, readings, device="cuda")
        yield from carrying_on(label, _timed(label, name, call, truth))
        if label.startswith("demosaic"):
            estimate = partial(lpdip.estimate_noise, open_kernels("cuda").asarray(readings), "RGGB")
            yield from carrying_on(label, _timed("its estimate_noise", name, estimate, None))


def measuring(setting):
    """Volumes, deconvolution under photon noise, coloured noise and standard errors."""
    rng, network = np.random.default_rng(0), lpdip.Pretrained(setting.weights)
    name, rgb = setting.photograph(setting.size((512, 768), (8, 8)))
    cells = ndimage.gaussian_filter(rng.normal(size=setting.size((64, 256, 256), (3, 8, 8))), 2)
    cells = ndimage.gaussian_filter(0.6 * (cells > 0), 0.6).astype(np.float32)
    taps = np.array([0.25, 0.5, 0.25])
    blur, kernel = lpdip.operators.Blur(np.einsum("z,y,x", taps, taps, taps)), np.outer(taps, taps)
    counts = rng.poisson(100 * blur.forward(cells).clip(0)) / 100
    photons, grain = lpdip.Noise(0, 0.01), lpdip.Noise(0.05, autocorrelation=[[0.5, 1, 0.5]])
    white = rng.normal(0, 0.05, rgb.shape)
    grainy = rgb + (white + np.roll(white, 1, axis=1)) / 2**0.5
    soft = lpdip.mosaic(lpdip.operators.Blur(kernel).forward(rgb), "RGGB", 0.01, rng=0)

    def errors(**options):
        return lpdip.denoise(rgb + white, sigma=0.05, full_output=True, **options)[1].error

    for label, (job, method, truth) in {
        "restore, volume": (partial(lpdip.restore, counts, blur, sigma=photons), network, cells),
        "the same by rl": (partial(lpdip.restore, counts, blur, sigma=photons), "rl", cells),
        "denoise, volume": (partial(lpdip.denoise, counts, sigma=photons), network, cells),
        "denoise, coloured noise": (partial(lpdip.denoise, grainy, sigma=grain), network, rgb),
        "demosaic, blurred": (partial(lpdip.demosaic, soft, "RGGB", blur=kernel), network, rgb),
        "denoise, with errors": (errors, network, None),
    }.items():
        call = partial(job, method=method, device="cuda")
        yield from carrying_on(label, _timed(label, name if truth is rgb else None, call, truth))


def _timed(label, photograph, call, truth):
    image, first = common.timed(call)
    yield {
        "call": label,
        "photograph": photograph,
        "first call, s": first,
        "again, s": common.timed(call)[1] if first < 12 else None,
        "CPSNR, dB": None if truth is None else lpdip.metrics.cpsnr(image.clip(0, 1), truth),
    }
