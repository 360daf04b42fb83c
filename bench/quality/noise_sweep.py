"""What estimating the noise costs on simulated sensors, against being given the true model.

    python -m bench.quality.noise_sweep DATA [--seeds 1003000 1003080] [--subsets kodak mcmaster]

Each seed draws a photograph, a sky or cells, a filter array, and a sensor with some of: an offset,
shot noise, vignetting, clipping, bands, defects, borders and saturated patches. The loss is in the
PSNR of `Pretrained(steps=0)`, over the part of the frame that saw the scene. The estimate was
trained on seeds below a million and tuned on some above two million, with other photographs.
"""

import numpy as np
from scipy.ndimage import binary_erosion

import lpdip
from bench import common
from lpdip.synthesis import subjects
from lpdip.synthesis.exposures import expose

SHAPE = 256, 320
KINDS = "photograph", "linear photograph", "sky", "cells"
ARRAYS = "RGGB", "RGGB", "GRBG", "xtrans"


def simulate(seed, pictures):
    rng = np.random.default_rng(seed)
    kind, cfa = KINDS[seed % len(KINDS)], lpdip.CFA(rng.choice(ARRAYS))
    if kind in ("sky", "cells"):
        scene = getattr(subjects, kind)(SHAPE, rng)
    else:
        scene = subjects.photograph(255 * pictures[rng.integers(len(pictures))], SHAPE, rng)
        scene = scene if kind == "photograph" else scene**2.2 * np.float32([0.5, 1, 0.6])
    return kind, cfa, expose(scene, cfa, rng)


def loss(exposure, cfa, device):
    scored = binary_erosion(exposure.exposed, iterations=4, border_value=1)

    def error(sigma):
        method = lpdip.Pretrained(steps=0)
        rgb = lpdip.demosaic(exposure.readings, cfa, method, sigma, rng=0, device=device)
        return np.mean(np.square(rgb - exposure.truth)[scored])

    return 10 * np.log10(error(None) / error(exposure.noise))


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(1_003_000, 1_003_080))
    parser.add_argument("--subsets", nargs="+", default=["kodak", "mcmaster"])
    options = parser.parse_args()
    pictures = [p for s in options.subsets for p in common.photographs(options.data, s).values()]
    trials = []
    for seed in range(*options.seeds):
        kind, cfa, exposure = simulate(seed, pictures)
        trials.append((loss(exposure, cfa, options.device), seed, kind, ", ".join(exposure.faults)))
    rows = []
    for kind in (*KINDS, "all"):
        losses = np.array([trial[0] for trial in trials if kind in (trial[2], "all")])
        rows.append([kind, len(losses), losses.mean(), losses.clip(0).mean(), losses.max()])
    print(common.table(["Scene", "Frames", "Mean loss, dB", "With gains as 0", "Worst"], rows))
    print()
    print(common.table(["Loss, dB", "Seed", "Scene", "Sensor"], sorted(trials, reverse=True)[:10]))


if __name__ == "__main__":
    main()
