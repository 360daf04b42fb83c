"""What merging gains: on simulated bursts and nights, on a real night and on a real burst.

    python -m bench.quality.merge DATA --parts burst night m94 --pictures FOLDER

The real frames are in DATA/frames. The part `stretched` needs siril-cli, and `matching` astroalign.
"""

import contextlib
import itertools
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
from scipy import ndimage

import lpdip
from bench import common
from bench.quality import merge_simulations as simulated
from lpdip.merging import guides, stars
from lpdip.merging.calibration import Calibration
from lpdip.merging.frames import InputFrame
from lpdip.merging.registration import Reference, WorkingFrame
from lpdip.merging.sensor import Sensor

APERTURE, RING = 4, (9, 14)  # radii, in pixels
REGION = 32


def psnr(image, truth):
    return -10 * np.log10(np.mean((image.clip(0, 1) - truth) ** 2))


def save(options, name, images, stretch=lambda image: image):
    if options.pictures:
        sheet = stretch(np.hstack(images)).clip(0, 1)
        lpdip.io.imwrite(options.pictures / f"{name}.png", sheet, np.uint8)


def photographs(options, crop):
    return common.photographs(options.data, options.subset, options.count, crop).values()


def burst(options):
    """Beside a perfect stack: two red, four green and two blue readings at each pixel's centre."""
    (rng, other), rows = map(np.random.default_rng, (0, 1)), []
    sigmas = simulated.SIGMA / np.sqrt([2, 4, 2])
    for photograph in photographs(options, options.crop):
        frames, truth = simulated.burst(photograph, rng)
        perfect = lpdip.denoise(np.float32(other.normal(truth, sigmas)), sigma=lpdip.Noise(sigmas))
        results = lpdip.demosaic(frames[0], "RGGB"), lpdip.merge(frames, "RGGB"), perfect
        rows.append([psnr(each, truth) for each in results])
    one, merged, perfect = np.transpose(rows)
    gains = [(merged - one).mean(), (merged - one).min(), (perfect - one).mean()]
    header = ["One frame, dB", "Merged, dB", "Gain", "Least gain", "A perfect stack's gain"]
    return header, [[one.mean(), merged.mean(), *gains]]


def subject(options):
    """The gain over one frame in each square of `REGION` pixels."""
    rng, gains, images = np.random.default_rng(0), [], list(photographs(options, 8 * REGION))
    for photograph, other in itertools.pairwise([*images, images[0]]):
        frames, truth = simulated.burst(photograph, rng, subject=common.centre_crop(other, 56))
        results = lpdip.demosaic(frames[0], "RGGB"), lpdip.merge(frames, "RGGB")
        squares = np.stack([((each.clip(0, 1) - truth) ** 2).mean(axis=2) for each in results])
        regions = squares.reshape(2, -1, REGION, truth.shape[1] // REGION, REGION).mean(axis=(2, 4))
        gains += list(10 * np.log10(regions[0] / regions[1]).ravel())
        save(options, f"subject{len(gains)}", [truth, *results])
    row = [len(gains), np.median(gains), min(gains), *(np.less(gains, n).sum() for n in (0, -0.2))]
    header = ["Regions", "Median gain, dB", "Least gain", "Worse than one frame", "By over 0.2 dB"]
    return header, [row]


def one_night(seed):
    """Sources whose flux in an aperture is 8 deviations of the plain stack's noise there.

    Returns their kinds; their fluxes in the truth, and at strengths 0 and 1; the noise of those
    skies; and the three images.
    """
    rng, side, count = np.random.default_rng(seed), 512, 24
    grid = np.add.outer(1j * np.arange(40, 250, 26), np.arange(40, 480, 26)).ravel()
    points = grid + rng.uniform(-1, 1, (len(grid), 2)) @ [1, 1j]
    is_bright = rng.permutation(len(points)) < 24
    middles = np.add.outer(1j * np.array([320, 420]), np.arange(70, 480, 92)).ravel()
    angles = np.exp(1j * rng.uniform(0, np.pi, len(middles)))
    threads = middles[:, None] + angles[:, None] * np.arange(-30, 30.0)
    pixels = np.add.outer(1j * np.arange(side), np.arange(side)).ravel()
    apertures = [np.flatnonzero(abs(pixels - star) <= APERTURE) for star in points]
    for middle, angle in zip(middles, angles, strict=True):
        turned = (pixels - middle) / angle
        apertures.append(np.flatnonzero((abs(turned.real) <= 33) & (abs(turned.imag) <= APERTURE)))

    # The noise of the mean of the three colours, in a pixel of the plain stack.
    noise = np.sqrt(np.sum(1.4 * (simulated.SKY + simulated.READ**2) * [4, 2, 4] / count)) / 3
    fluxes = simulated.colours(rng, len(apertures))
    fluxes *= 8 * noise * np.sqrt([[len(each)] for each in apertures]) / fluxes.mean(1)[:, None]
    fluxes[: len(points)][is_bright] *= np.geomspace(10, 300, is_bright.sum())[:, None]
    parts = np.vstack([fluxes[: len(points)], fluxes[len(points) :].repeat(60, axis=0) / 60])
    sky = simulated.Night((side, side), rng, np.append(points, threads), parts)
    frames, truth = list(sky.frames(count)), sky.scene()
    is_blank = ~ndimage.maximum_filter(truth.max(axis=2) > 0.01, 9)
    is_blank[:20] = is_blank[-20:] = is_blank[:, :20] = is_blank[:, -20:] = False

    images = [truth, *(lpdip.merge(frames, "RGGB", strength=s) for s in (0, 1))]
    images = [image - image[is_blank].mean(axis=0, dtype=float) for image in images]
    sums = [[image.reshape(-1, 3)[each].sum(axis=0) for each in apertures] for image in images]
    noises = [image[is_blank].std(axis=0).mean() for image in images[1:]]
    return np.append(1 - is_bright, [2] * len(middles)), np.array(sums), noises, images


def night(options):
    """Fluxes as percentages of the truth, with the standard error of the least certain colour."""
    nights = [one_night(options.seed + index) for index in range(options.nights)]
    kinds, sums, noises, images = zip(*nights, strict=True)
    kinds, (true, *measured) = np.concatenate(kinds), np.concatenate(sums, axis=1)
    rows = []
    for strength, flux in enumerate(measured):
        rows.append([strength])
        for kind in range(3):
            ours, theirs = flux[kinds == kind], true[kinds == kind]
            kept = ours.sum(axis=0) / theirs.sum(axis=0)
            error = np.linalg.norm(ours - kept * theirs, axis=0) / theirs.sum(axis=0)
            rows[-1].append(
                ", ".join(f"{100 * k:.1f}" for k in kept) + f" ± {100 * max(error):.1f}"
            )
        # How far red less blue follows the truth's, which sums over many colours would not show.
        ours, theirs = (each[kinds > 0] @ [1, 0, -1] for each in (flux, true))
        rows[-1].append(f"{100 * (ours @ theirs) / (theirs @ theirs):.0f}")
        rows[-1].append(np.mean(noises, axis=0)[strength])
    save(options, "night", images[0], lambda image: np.arcsinh(image / 8 + 0.6) / 3)
    header = ["Strength", "Bright stars", "Faint stars", "Filaments", "Faint colour", "Sky's noise"]
    return header, rows


def spoiled(options):
    """The loss when one spoiled frame comes first, fifth or last among ten good ones."""
    rng, side, rows = np.random.default_rng(options.seed), 160, {}
    nights = [simulated.star_field((side, side), rng, 40) for _ in range(2)]
    nights = [simulated.Night((side, side), rng, *each) for each in nights]
    bursts = [simulated.burst(each, rng, 11) for each in list(photographs(options, side))[:2]]
    for frames, truth, other in (
        (list(nights[0].frames(11)), nights[0].scene() + simulated.SKY, next(nights[1].frames(1))),
        (*bursts[0], bursts[1][0][0]),
    ):
        victim = frames.pop(5)
        error = np.mean((lpdip.merge(frames, "RGGB") - truth) ** 2)
        for name, bad in simulated.spoiled(victim, other, rng).items():
            for place in (0, 4, 10):
                with warnings.catch_warnings(action="ignore"):
                    image = lpdip.merge([*frames[:place], bad, *frames[place:]], "RGGB")
                loss = 10 * np.log10(np.mean((image - truth) ** 2) / error)
                rows.setdefault(name, [name]).append(loss)
    places = [f"{kind}, {at}" for kind in ("Night", "Burst") for at in ("first", "fifth", "last")]
    return ["Loss, dB", *places], list(rows.values())


def fluxes(options):
    """What the plain stack of 24 dithered frames keeps, in percent: the worst of five fields."""
    rng, side, rows = np.random.default_rng(options.seed), 256, []
    for fwhm, sky in ((1, 100), (1.5, 100), (3, 100), (3, 0.2), (3, 0.02)):
        kept = []
        for cfa, _ in itertools.product((None, "RGGB"), range(5)):
            places = rng.uniform(14, side - 14, (60, 2)) @ [1, 1j]
            light = np.geomspace(300, 30000, 60) / (10 if sky < 1 else 1)
            shifts = rng.uniform(-4, 4, (24, 2)) @ [1, 1j] * np.sign(np.arange(24))
            scenes = [simulated.point_sources(side, places + s, light, fwhm) for s in shifts]
            frames = rng.poisson(np.add(scenes, sky))
            image = np.atleast_3d(lpdip.merge(frames, cfa, strength=0)).mean(axis=2)
            is_near = ndimage.maximum_filter(scenes[0] > 1e-3, 11)
            stars_kept = (image - sky)[is_near].sum() / light.sum()
            kept.append([stars_kept, image[~is_near].mean() / frames[:, ~is_near].mean()])
        kept = np.reshape(kept, (2, 5, 2))
        worst = np.take_along_axis(kept, abs(kept - 1).argmax(axis=1)[:, None], axis=1)
        rows.append([f"{fwhm} pixels on {sky} photons", *(100 * worst.ravel())])
    return ["Stars' FWHM, and the sky", "Mono: stars", "Sky", "Bayer: stars", "Sky"], rows


def errors(options):
    """The percentage of values whose truth is within 1.96 standard errors: the least and most."""
    rng, rows = np.random.default_rng(options.seed), []
    bursts = [simulated.burst(each, rng) for each in list(photographs(options, 192))[::4]]
    nights = [simulated.star_field((256, 256), rng, count) for count in (10, 30, 100, 10, 30, 100)]
    nights = [simulated.Night((256, 256), rng, *each) for each in nights]
    nights = [
        (list(each.frames(count)), each.scene() + simulated.SKY)
        for each, count in zip(nights, (6, 6, 6, 24, 24, 24), strict=True)
    ]
    for name, sets in (("Bursts", bursts), ("Nights", nights)):
        rows.append([name])
        for strength in (0, 1):
            within = []
            for frames, truth in sets:
                image, info = lpdip.merge(frames, "RGGB", strength=strength, full_output=True)
                within.append(100 * np.mean(abs(image - truth) < 1.96 * info.error))
            rows[-1].append(f"{min(within):.1f} to {max(within):.1f}")
    return ["", "Plain stack", "Denoised"], rows


def working_frames(frames, cfa):
    frames = [InputFrame(frame, cfa) for frame in frames]
    sensor = Sensor(frames[0], Calibration(frames, None, None, None), None)
    return sensor, [WorkingFrame(sensor, *sensor.working(frame)) for frame in frames]


def aligned(frames, cfa):
    """For each frame, the rows and columns at which it shows the first one's pixels."""
    sensor, working = working_frames(frames, cfa)
    reference, halves = Reference(sensor, working[0], []), np.indices(frames[0].shape) / 2
    for frame in working:
        motion = reference.registered(frame)[0].motion
        flow = motion - guides.no_motion(motion.shape[:2])
        flow = np.where(np.isnan(flow), np.nanmedian(flow, axis=(0, 1)), flow)
        flow = [
            ndimage.map_coordinates(flow[..., k], halves, order=1, mode="nearest") for k in (1, 0)
        ]
        yield 2 * (halves + flow)


def resampled(image, places, order):
    planes = np.moveaxis(image, 2, 0)
    return np.dstack(
        [ndimage.map_coordinates(p, places, order=order, mode="mirror") for p in planes]
    )


def bilinear(raw, cfa):
    masks, window = cfa.weights(raw.shape), np.outer([1, 2, 1], [1, 2, 1])[..., None]
    means = ndimage.convolve(masks * raw[..., None], window) / ndimage.convolve(masks, window)
    return np.where(masks, raw[..., None], means)


def photometry(image, places):
    """Fluxes, and the widths of the Gaussians that have the same share of them in their cores."""
    distance = np.hypot(*(np.indices((2 * RING[1] + 1,) * 2) - RING[1]))
    patches = np.lib.stride_tricks.sliding_window_view(image, distance.shape)
    patches = patches[tuple((places - RING[1]).T)]
    patches = (
        patches - patches[:, (distance >= RING[0]) & (distance <= RING[1])].mean(1)[:, None, None]
    )
    flux = patches[:, distance <= APERTURE + 1].sum(axis=1)
    core = (patches * np.exp(-(distance**2) / 8)).sum(axis=(1, 2))
    return flux, 2.355 * np.sqrt((4 * flux / core - 4).clip(0))


def m94(options):
    """Stars are found in the even frames and measured in the odd ones, all on the first's grid."""
    files = [lpdip.io.read_mosaic(path) for path in sorted(options.data.glob("frames/m94/*"))]
    frames, cfa = [np.float32(file.raw) for file in files], files[0].cfa
    places = list(aligned(frames, cfa))
    plain = [resampled(bilinear(f, cfa), at, 1) for f, at in zip(frames, places, strict=True)]
    ours = [lpdip.merge(frames[half::2], cfa) for half in (0, 1)]
    ours[1] = resampled(ours[1], np.rint(places[1]), 0)  # whole pixels, so as not to blur it
    stacks = {"bilinear": [np.mean(plain[half::2], axis=0) for half in (0, 1)], "merge": ours}
    stacks = {name: [each.mean(axis=2) for each in pair] for name, pair in stacks.items()}
    inside = np.zeros(frames[0].shape, bool)
    inside[64:-64, 64:-64] = True
    anywhere = np.random.default_rng(0).permutation(np.argwhere(inside))[:2000]
    blank = photometry(stacks["bilinear"][1], anywhere)[0]
    error = 1.4826 * np.median(abs(blank - np.median(blank)))

    def found(image):
        """The brightest peaks: as many for each method, since a smooth sky has no deviation."""
        peaks = ndimage.gaussian_filter(image, 1.5) - ndimage.gaussian_filter(image, 6)
        at = np.argwhere((peaks == ndimage.maximum_filter(peaks, 11)) & inside)
        return at[np.argsort(-peaks[tuple(at.T)])[:100]]

    peaks, rows = found(stacks["bilinear"][0]), []
    ratios = photometry(stacks["bilinear"][0], peaks)[0] / error
    usual = photometry(stacks["bilinear"][1], peaks)[0]
    for name, (first, second) in stacks.items():
        real = int((photometry(stacks["bilinear"][1], found(first))[0] > 3 * error).sum())
        flux, widths = photometry(second, peaks)
        bins = (ratios >= 8) & (ratios < 16), ratios >= 16
        kept = [100 * flux[each].sum() / usual[each].sum() for each in bins]
        worst = 100 * abs(flux / usual - 1)[ratios >= 8].max()
        rows.append([name, real, np.median(widths[ratios >= 16]), *kept, worst])
    return ["", "Stars confirmed", "FWHM", "Flux % at 8 to 16", "Above 16", "Worst star %"], rows


def stack_by_siril(folder):
    """With Siril's usual settings, on the first frame's grid, or None if it fails."""
    script = "requires 1.0.0\ncd lights\nconvert light -debayer -out=../work\ncd ../work\n"
    script += "register light\nstack r_light rej 3 3 -norm=addscale -out=../siril\n"
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(folder, Path(name, "lights"), copy_function=shutil.copyfile)
        Path(name, "script").write_text(script)
        said = subprocess.run(
            ["siril-cli", "-d", name, "-s", f"{name}/script"], capture_output=True
        )
        if (result := Path(name, "siril.fit")).exists():
            return 65535 * lpdip.io.imread(result)
    print(
        f"Siril made no stack of {folder.name}:", *said.stdout.decode().splitlines()[-8:], sep="\n"
    )
    return None


def stretched(options):
    """Real nights beside Siril's stacks: the darkest value within 9 pixels of a bright star."""
    rows = []
    for name in ("ngc7023", "m94"):
        folder = options.data / "frames" / name
        files = [lpdip.io.read_mosaic(path) for path in sorted(folder.iterdir())]
        frames, cfa = [file.raw for file in files], files[0].cfa
        plain, info = lpdip.merge(frames, cfa, strength=0, full_output=True)
        images, noise = [stack_by_siril(folder), lpdip.merge(frames, cfa)], np.median(info.error)
        sky = np.dstack(
            [ndimage.median_filter(p[::8, ::8], 9) for p in np.moveaxis(images[1], 2, 0)]
        )
        heights = [(each - sky.repeat(8, 0).repeat(8, 1)) / noise for each in (plain, images[1])]
        is_near = ndimage.maximum_filter(heights[1].mean(axis=2) > 20, 19)
        rows.append([name, noise, *(-each[is_near].min() for each in heights)])
        images = [plain if each is None else each for each in images]
        images = [each - np.median(each, axis=(0, 1)) for each in images]
        save(options, name, images, lambda image: np.arcsinh(image / 10 + 0.7) / 4)
    return ["", "Plain stack's noise, ADU", "Darkest in the plain stack", "Denoised"], rows


def phone(options):
    """The error in the last frame's readings, which includes their own noise."""
    frames = [
        lpdip.io.read_mosaic(path).raw for path in sorted(options.data.glob("frames/phone/*"))
    ]
    cfa, rows = lpdip.CFA("GRBG"), []
    *_, places = aligned([frames[-1], frames[0]], cfa)
    results = {"one frame": lpdip.demosaic(frames[0], cfa), "eight": lpdip.merge(frames[:-1], cfa)}
    for name, image in results.items():
        errors = (lpdip.mosaic(resampled(image, places, 3), cfa) - frames[-1])[16:-16, 16:-16]
        is_dark = ndimage.uniform_filter(frames[-1], 8)[16:-16, 16:-16] < 4000
        rows.append([name, *(np.sqrt(np.mean(each**2)) for each in (errors, errors[is_dark]))])
    if options.pictures:
        images = [
            each[100:500, 500:1000] for each in (results["one frame"], lpdip.merge(frames, cfa))
        ]
        save(options, "phone", images, lambda image: (image.clip(0) / 16000) ** 0.45)
    return ["", "RMS error", "In the shadows"], rows


def matching(options):
    """Our star matching beside astroalign's, which must be installed: frames that each aligns."""
    import astroalign

    def counts(pairs, shape):
        ours = theirs = 0
        for pair in pairs:
            ours += stars.motion_by_stars(*pair, shape) is not None
            with contextlib.suppress(astroalign.MaxIterError, ValueError):
                astroalign.find_transform(*(np.c_[p.places.real, p.places.imag] for p in pair))
                theirs += 1
        return len(pairs), ours, theirs

    def field(places):
        places = rng.permutation(np.append(places, rng.uniform(0, 380, (false, 2)) @ [1, 1j]))
        return stars.Stars(places, np.full(len(places), 0.02), np.ones(len(places)))

    files = [lpdip.io.read_mosaic(path) for path in sorted(options.data.glob("frames/m94/*"))]
    greys = [each.grey for each in working_frames([file.raw for file in files], files[0].cfa)[1]]
    rng = np.random.default_rng(0)
    first, *others = map(stars.find_stars, greys)
    rows = [["M94", *counts([(first, other) for other in others], greys[0].shape)]]
    for true, false in ((4, 1), (6, 2), (10, 4), (30, 10), (0, 20)):
        pairs = []
        for _ in range(20):
            places = rng.uniform(0, 380, (true, 2)) @ [1, 1j]
            turned = (places - 190 - 190j) * np.exp(2j * np.pi * rng.random()) + 190 + 190j
            pairs.append((field(places), field(turned + rng.normal(0, 0.15, (true, 2)) @ [1, 1j])))
        rows.append([f"{true} true stars and {false} false", *counts(pairs, (380, 380))])
    return ["", "Pairs of frames", "Matched by lpdip", "By astroalign"], rows


def main():
    parts = burst, subject, night, spoiled, fluxes, errors, m94, phone, stretched, matching
    parts = {part.__name__: part for part in parts}
    parser = common.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts)[:-2])
    parser.add_argument("--subset", default="kodak", help="the photographs' folder in DATA")
    parser.add_argument("--count", type=int, help="of photographs (default: all)")
    parser.add_argument("--crop", type=int, help="of the bursts' photographs (default: none)")
    parser.add_argument("--seed", type=int, default=0, help="of the first night")
    parser.add_argument("--nights", type=int, default=10)
    parser.add_argument("--pictures", type=Path, help="a folder for comparisons")
    options = parser.parse_args()
    for name in options.parts:
        print(name, common.table(*parts[name](options)), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
