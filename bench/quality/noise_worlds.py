"""What estimating the noise costs `denoise`, on generated scenes crossed with generated noises.

    python -m bench.quality.noise_worlds DATA [--cases 1008] [--first-seed 5000000]
    python -m bench.quality.noise_worlds DATA --exports [--cases 24]

Training saw none of these seeds or photographs, and none of the families of scene that this file
draws. The *true* noise is the simulator's own model or, where it has none, what eight more shots
of the same scene show. Errors count as at least that of rounding to 8 bits, so that a change too
small to be stored is no harm. With `--exports`, textured photographs go through simulated cameras,
and `denoise` is set beside the best of a range of white sigmas.
"""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage, spatial

import lpdip
from bench import common
from lpdip.synthesis import cameras, graphics, noises, subjects
from lpdip.synthesis.subjects import blurred, log_uniform

SHAPE = 128, 128
ROUNDING = 1 / 255**2 / 12  # The mean squared error of an 8-bit file.
LAG = 10


def music(shape, rng):
    page, gap = Image.new("L", shape[::-1]), int(rng.integers(3, 7))
    draw = ImageDraw.Draw(page)
    for top in range(2, shape[0], 8 * gap):
        for line in range(5):
            draw.line([0, top + line * gap, shape[1], top + line * gap], 255)
        for x in range(3, shape[1], 2 * gap + 1):
            y = top + gap * int(rng.integers(9)) // 2
            draw.ellipse([x, y - gap // 2, x + gap + 1, y + gap // 2], 255)
            draw.line([x + gap + 1, y, x + gap + 1, y - 3 * gap], 255)
    return np.asarray(page) / 255


def ledger(shape, rng):
    """A ruled table of figures, in a bitmap font that training lacks."""
    page, font = Image.new("L", shape[::-1]), ImageFont.load_default_imagefont()
    draw, height = ImageDraw.Draw(page), int(rng.integers(11, 16))
    for top in range(0, shape[0], height):
        for left in range(0, shape[1], 40):
            draw.rectangle([left, top, left + 40, top + height], int(rng.choice([0, 0, 40])), 140)
            draw.text((left + 2, top), f"{100 * rng.random():.3f}", 255, font)
    return np.asarray(page) / 255


def contours(shape, rng):
    heights = subjects.random_field(shape, 150, 4, rng) * rng.uniform(1, 5)
    distance = abs(heights - heights.round()) / (np.hypot(*np.gradient(heights)) + 1e-6)
    return (1.2 - distance).clip(0, 1)


def grains(shape, rng):
    """Voronoi cells, like a polished metal's grains."""
    seeds = rng.random((int(log_uniform(20, 800, rng)), 2)) * shape
    distances, nearest = spatial.KDTree(seeds).query(np.moveaxis(np.indices(shape), 0, 2), 2)
    return rng.uniform(0.3, 1, len(seeds))[nearest[..., 0]] * np.diff(distances)[..., 0].clip(0, 1)


def zone_plate(shape, rng):
    y, x = np.indices(shape) - rng.random((2, 1, 1)) * shape[0]
    return 0.5 + 0.5 * np.cos((y**2 + x**2) * rng.uniform(0.3, 1.2) / shape[0])


def weave(shape, rng):
    """Threads of uneven shade that pass over and under each other."""
    width = int(rng.integers(2, 6))
    (y, x), (v, u) = np.divmod(np.indices(shape), width)
    shades, profile = rng.uniform(0.6, 1, (2, max(shape))), np.hanning(width + 2)[1:-1] ** 0.5
    return np.where((y + x) % 4 < 2, shades[0, y] * profile[v], 0.7 * shades[1, x] * profile[u])


NEW_PATTERNS = music, ledger, contours, grains, zone_plate, weave
FAMILIES = (
    "New families of graphic",
    "Trained families of graphic",
    "Photographs",
    "Skies and cells",
)


def scene_of(case, pictures, rng):
    """Of each seven cases, three are new graphics, and two are photographs."""
    family = (0, 0, 0, 1, 2, 2, 3)[case % 7]
    if family < 2:
        patterns = graphics.PATTERNS if family else NEW_PATTERNS
        pattern = patterns[rng.integers(len(patterns))]
        return family, pattern.__name__, graphics.graphic(pattern(SHAPE, rng), rng)
    if family == 2:
        return (
            family,
            "photograph",
            subjects.photograph(pictures[rng.integers(len(pictures))], SHAPE, rng),
        )
    simulate = (subjects.sky, subjects.cells)[rng.integers(2)]
    return family, simulate.__name__, simulate(SHAPE, rng).clip(0, 1)


def true_noise(shoot, rng):
    """The local variance and the autocorrelation that repeated shots show."""
    shots = np.array([shoot(rng) for _ in range(8)])
    deviation = np.sqrt(blurred(shots.var(axis=0, ddof=1), 2))
    if not deviation.any(axis=(0, 1)).all():
        return lpdip.Noise()
    deviation += 0.01 * deviation.mean()
    waves = np.fft.rfft2((shots - shots.mean(axis=0)) / deviation, axes=(1, 2))
    lags = np.fft.irfft2(np.einsum("nyxi,nyxj->yxij", waves, waves.conj()), axes=(0, 1))
    kept = np.arange(-LAG, LAG + 1)
    return lpdip.Noise(1, shading=deviation, autocorrelation=lags[np.ix_(kept, kept)])


def denoised(image, sigma=None):
    return lpdip.denoise(image, sigma=sigma, channel_axis=2, correct=sigma is None)


def decibels(image, truth):
    """The mean squared error."""
    return 10 * np.log10(max(np.mean(np.square(image - truth)), ROUNDING))


def simulate(seed, pictures):
    rng = np.random.default_rng(seed)
    family, name, scene = scene_of(seed, pictures, rng)
    kind = list(noises.KINDS)[seed % len(noises.KINDS)]
    if kind != "developed" and rng.random() < 0.5:
        scene = scene.mean(axis=2, keepdims=True)
    source = noises.KINDS[kind](scene, rng)
    noise = source.noise or true_noise(source.shoot, rng)
    return family, name, kind, source.shoot(rng), source.shoot(None), noise


def trial(seed, pictures):
    """The gain over the input, and the loss against being told the true noise."""
    *names, noisy, truth, noise = simulate(seed, pictures)
    told = noisy if noise.is_zero else denoised(noisy, noise)
    before, ours, best = (decibels(image, truth) for image in (noisy, denoised(noisy), told))
    return seed, *names, before - ours, ours - best


def summary(name, trials):
    gains, losses = np.transpose([trial[-2:] for trial in trials])
    harmed, far = (f"{np.mean(each):.1%}" for each in (gains < -1, losses > 2))
    return name, len(trials), gains.mean(), harmed, losses.mean(), far


def worlds(pictures, seeds):
    trials = [trial(seed, pictures) for seed in seeds]
    groups = {name: [t for t in trials if t[1] == n] for n, name in enumerate(FAMILIES)}
    groups |= {f"Noise: {kind}": [t for t in trials if t[3] == kind] for kind in noises.KINDS}
    header = [
        "Cases",
        "Count",
        "Mean gain, dB",
        "Over 1 dB worse",
        "Mean loss, dB",
        "Loss over 2 dB",
    ]
    print(common.table(header, [summary(*group) for group in (*groups.items(), ("All", trials))]))
    worst = sorted(trials, key=lambda t: t[4])[:12] + sorted(trials, key=lambda t: -t[5])[:12]
    header = ["Seed", "Scene", "Noise", "Gain, dB", "Loss, dB"]
    print("\n" + common.table(header, [(t[0], *t[2:]) for t in worst]))


def export(seed, pictures):
    """The most textured of three crops, through a camera whose noise is light, medium or heavy."""
    rng, picture = np.random.default_rng(seed), pictures[seed % len(pictures)]
    crops = [subjects.photograph(picture, (192, 192), rng) for _ in range(3)]
    scene = max(crops, key=lambda crop: np.median(abs(ndimage.laplace(crop[..., 1]))))
    shoot = cameras.camera(blurred(scene, 0.6), (0.005, 0.015, 0.04)[seed % 3], rng)
    return shoot(rng), shoot(None), true_noise(shoot, rng)


def exports(pictures, seeds):
    leads = []
    for seed in seeds:
        noisy, truth, noise = export(seed, pictures)
        sigmas = (noisy - truth).std() * np.geomspace(0.8, 3.6, 7)
        by_hand = min(decibels(denoised(noisy, sigma), truth) for sigma in sigmas)
        leads.append([by_hand - decibels(denoised(noisy, told), truth) for told in (None, noise)])
    names = "Estimated", "True"
    rows = [
        (name, lead.mean(), lead.min()) for name, lead in zip(names, np.array(leads).T, strict=True)
    ]
    print(common.table(["Noise", "Mean lead over the best white σ, dB", "Worst"], rows))


def main():
    parser = common.parser(__doc__, device=False)
    parser.add_argument("--exports", action="store_true")
    parser.add_argument("--cases", type=int)
    parser.add_argument("--first-seed", type=int, default=5_000_000)
    parser.add_argument("--subsets", nargs="+", default=["kodak", "mcmaster"])
    options = parser.parse_args()
    found = (common.photographs(options.data, s).values() for s in options.subsets)
    pictures = [255 * photograph for subset in found for photograph in subset]
    count = options.cases or (24 if options.exports else 1008)
    seeds = range(options.first_seed, options.first_seed + count)
    (exports if options.exports else worlds)(pictures, seeds)


if __name__ == "__main__":
    main()
