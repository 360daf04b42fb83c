"""Simulated bursts and nights, whose truth is known. No code of the merge is used to make them."""

import numpy as np
from scipy import ndimage, special

import lpdip

SIGMA = 15 / 255  # of a burst
SKY, READ = np.array([260.0, 400.0, 220.0]), 6.0  # in electrons


def moved(image, angle, shift):
    """An image turned about its centre and shifted, by cubic splines."""
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    centre = (np.array(image.shape[:2]) - 1) / 2
    offset = centre - turn @ centre + shift
    planes = np.moveaxis(image, 2, 0)
    return np.dstack([ndimage.affine_transform(p, turn, offset, mode="mirror") for p in planes])


def burst(photograph, rng, count=8, sigma=SIGMA, subject=None):
    """Bayer frames, shifted up to 6 pixels and turned up to 0.01 radians; and the first's truth.

    A `subject` is a patch that moves 9 pixels a frame, and turns over in every other one.
    """
    frames, scenes = [], []
    for index in range(count):
        scene = photograph.copy()
        if subject is not None:
            top, left = len(scene) // 3, scene.shape[1] // 8 + 9 * index
            patch = subject[:: 1 - 2 * (index % 2)]
            scene[top : top + len(patch), left : left + patch.shape[1]] = patch
        scenes.append(scene)
        if index:
            scene = moved(scene, rng.uniform(-0.01, 0.01), rng.uniform(-6, 6, 2))
        frames.append(lpdip.mosaic(scene, "RGGB", sigma=sigma, rng=rng))
    return frames, scenes[0]


class Night:
    """Stars, and filaments that are rows of them. Places are x + iy on the first frame."""

    def __init__(self, shape, rng, places, fluxes):
        self.shape, self.rng, self.places, self.fluxes = shape, rng, places, fluxes

    def scene(self, turn=1, shift=0, seeing=1.3):
        """(height, width, 3), without the sky."""
        centre = (self.shape[1] - 1 + 1j * (self.shape[0] - 1)) / 2
        places = (self.places - centre) * turn + centre + shift
        steps, image = np.arange(-8, 9), np.zeros((*np.add(self.shape, 2), 3), np.float32)
        profiles, pixels = [], []
        for along, length in zip((places.imag, places.real), self.shape, strict=True):
            near = np.rint(along).astype(int)[:, None] + steps
            profiles.append(np.exp(-0.5 * ((near - along[:, None]) / seeing) ** 2))
            pixels.append(near.clip(-1, length) + 1)
        light = np.einsum("ny,nx,nc->nyxc", *profiles, self.fluxes / (2 * np.pi * seeing**2))
        np.add.at(image, (pixels[0][:, :, None], pixels[1][:, None]), np.float32(light))
        return image[1:-1, 1:-1]

    def frames(self, count, flip=True):
        """RGGB frames with drift, rotation, haze, seeing, hot pixels, cosmic rays and a trail."""
        rng, (height, width) = self.rng, self.shape
        hot = rng.integers(height * width, size=height * width // 4000)
        responses = lpdip.CFA("RGGB").weights(self.shape)
        for index in range(count):
            change = min(index, 1)
            angle = 0.02 * index / count + np.pi * (flip and index >= 2 * count // 3)
            shift = change * (rng.uniform(-5, 5, 2) @ [1, 1j])
            seeing, clearness, sky = 1 + change * rng.uniform((-0.15, -0.2, 0), (0.2, 0.05, 0.4))
            scene = clearness * self.scene(np.exp(1j * angle), shift, 1.3 * seeing) + sky * SKY
            light = np.einsum("yxc,yxc->yx", scene, responses)
            if index == 2:
                across = np.arange(height)[:, None] - 0.6 * np.arange(width) - height / 5
                light += 300 * np.exp(-0.25 * across**2)
            raw = light + np.sqrt(light + READ**2) * rng.standard_normal(self.shape, np.float32)
            raw.ravel()[hot] += 3000
            raw.ravel()[rng.integers(raw.size, size=raw.size // 20000)] += 2000
            yield np.float32(raw)


def star_field(shape, rng, count):
    """Places and fluxes, with many faint stars for each bright one."""
    places = rng.uniform(0, shape[1], count) + 1j * rng.uniform(0, shape[0], count)
    return places, np.geomspace(3e5, 1, count)[:, None] ** 0.5 * 400 * colours(rng, count)


def point_sources(side, places, fluxes, fwhm):
    """Gaussian stars, integrated over each pixel so that even the narrowest have their flux."""
    edges, centres = np.arange(side + 1) - 0.5, np.stack([places.imag, places.real])[..., None]
    down, across = np.diff(special.ndtr((edges - centres) * 2.355 / fwhm))
    return (down.T * fluxes) @ across


def colours(rng, count):
    return np.exp(np.outer(rng.uniform(-0.5, 0.5, count), [1, 0, -1]))


def spoiled(frame, other, rng):
    """An RGGB frame spoiled in each of many ways, by name. `other` shows something else."""
    sky, (height, width) = np.median(frame), frame.shape
    noise = np.median(abs(frame[:, 2:] - frame[:, :-2])) / 0.954  # The deviation of one reading.
    down, across = np.indices(frame.shape) / np.reshape(frame.shape, (2, 1, 1))

    def with_noise(image, kept=0.0):
        """`kept` is the fraction of the noise's deviation that `image` still has."""
        return image + noise * np.sqrt(1 - np.square(kept)) * rng.standard_normal(frame.shape)

    def blurred(taps):
        """Each colour on its own, by a window over its own pixels."""
        planes = frame.reshape(height // 2, 2, width // 2, 2)
        taps = np.asarray(taps)[:, None, :, None] / np.sum(taps)
        image = ndimage.convolve(planes, taps, mode="mirror").reshape(frame.shape)
        return with_noise(image, np.linalg.norm(taps))

    def dimmed(transmission):
        return with_noise(sky + transmission * (frame - sky), transmission)

    bell = np.exp(-(np.arange(-4, 5) ** 2) / 2)
    return {
        "black": 0 * frame,
        "white": 0 * frame + 4 * frame.max(),
        "missing": frame * np.nan,
        "clouded": with_noise(1.3 * sky),
        "thin cloud": dimmed(0.3),
        "half clouded": dimmed(np.where(across < 0.5, 0.2, 1)),
        "half hidden": with_noise(frame * (down < 0.5), down < 0.5),
        "headlights": frame + 20 * noise * np.exp(-((down - 0.3) ** 2 + across**2) / 0.1),
        "noisy": frame + 5 * noise * rng.standard_normal(frame.shape),
        "out of focus": blurred(np.outer(bell, bell)),
        "trailed": blurred(np.ones((1, 5))),
        "doubled": blurred([[1, 0, 0, 0, 1]]),
        "torn": np.vstack([frame[: height // 2], np.roll(frame[height // 2 :], 14, axis=1)]),
        "another subject": other,
    }
