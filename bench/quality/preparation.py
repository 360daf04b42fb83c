"""What preparing and finishing cost a frame that needs neither, and what the detector finds.

python -m bench.quality.preparation DATA quality    # on Kodak, beside the network alone
python -m bench.quality.preparation DATA defects    # on simulated sensors and stars
python -m bench.quality.preparation DATA time       # as a share of a default run
"""

import numpy as np

import lpdip
from bench import common
from lpdip.methods.protocol import unreported
from lpdip.operators import Mosaic
from lpdip.pipeline.prepare import measured_noise, prepare
from lpdip.pipeline.units import in_working_units
from lpdip.sensor import as_noise, find_defects
from lpdip_kernels import open_kernels

BAYER, ONE_PASS = lpdip.CFA("RGGB"), lpdip.Pretrained()
LEVELS = {"None": 0, "σ = 3 of 255": 3 / 255, "Middle": common.LEVELS["middle"]}


def network_alone(raw, sigma):
    observation, units = in_working_units(raw, Mosaic(BAYER), as_noise(sigma, BAYER))
    with open_kernels("cpu") as kernels:
        restore = ONE_PASS.prepare(observation, kernels, None, unreported)
        return units.to_caller(restore(observation.load(kernels), kernels, None, unreported))


def quality(data):
    images = common.photographs(data, "kodak").values()
    print(common.table(["Noise", "Network alone", "Prepared and finished", "Worst image"], []))
    for name, sigma in LEVELS.items():
        scores = []
        for seed, image in enumerate(images):
            raw = lpdip.mosaic(image, BAYER, sigma, rng=1000 + seed)
            results = network_alone(raw, sigma), lpdip.demosaic(raw, BAYER, ONE_PASS, sigma)
            scores.append([lpdip.metrics.cpsnr(rgb.clip(0, 1), image) for rgb in results])
        print(common.line([name, *np.mean(scores, axis=0), np.diff(scores).min()], 3), flush=True)


def defects(_):
    noise, rng, sky = lpdip.Noise(5, 2), np.random.default_rng(1), np.full((768, 768, 3), 100.0)
    sigma, heights = noise.variance(100) ** 0.5, (8, 10, 15, 30, 100)
    print(common.table(["% filled in, at a height in σ of", *heights], []))
    found = []
    for height in heights:
        raw = lpdip.mosaic(sky, BAYER, noise, rng)
        raw[7::15, 7::15] = 100 + height * sigma
        found.append(100 * find_defects(raw, BAYER, noise)[7::15, 7::15].mean())
    print(common.line(["Hot pixels", *found], 0))
    rows, columns = np.mgrid[-8:8, -8:8]
    for width in (1.2, 1.5, 2):
        down, across = rng.uniform(-1, 1, (2, 48, 48, 1, 1))
        shapes = 0.5 ** (4 * ((rows - down) ** 2 + (columns - across) ** 2) / width**2)
        stars = shapes[..., None] * rng.uniform(0.5, 1, (48, 48, 1, 1, 3))
        stars = sigma * stars.swapaxes(1, 2).reshape(sky.shape)
        raws = (lpdip.mosaic(sky + height * stars, BAYER, noise, rng) for height in heights)
        found = [100 * find_defects(raw, BAYER, noise).sum() / 48**2 for raw in raws]
        print(common.line([f"Peaks of stars {width} pixels wide", *found], 1))


def time(data):
    image = next(iter(common.photographs(data, "kodak").values()))
    print(common.table(["Megapixels", "Preparation, s", "Default run, s", "Share, %"], []))
    for repeats, calls in ((1, 5), (8, 1)):
        raw = lpdip.mosaic(np.tile(image, (repeats, repeats, 1)), BAYER, 0.04, rng=0)

        def prepared(raw=raw):
            noise = measured_noise(raw[None], Mosaic(BAYER), None)
            return prepare(raw, Mosaic(BAYER), noise, None, False)

        lpdip.demosaic(raw[:256, :256], BAYER)  # loads the kernels
        part, whole = (
            common.best_time(prepared, calls),
            common.best_time(lambda r=raw: lpdip.demosaic(r, BAYER), calls, warm_up=False),
        )
        print(
            common.line([f"{raw.size / 1e6:.1f}", part, whole, f"{100 * part / whole:.0f}"], 3),
            flush=True,
        )


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("part", choices=["quality", "defects", "time"])
    options = parser.parse_args()
    globals()[options.part](options.data)
