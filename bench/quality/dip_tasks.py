"""DIP's inpainting, 4× enlargement and deblurring, beside the same loop in PyTorch.

The images are the centres of a few Kodak photographs, and the noise is 0.01. Both loops take the
same number of steps, with the same network, Adam and sigmoid, from their own random starts. Only
lpdip clips its gradients.
"""

import functools

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

import lpdip
from bench import common
from bench.peers.networks import keep_freed_memory
from bench.peers.torch_unet import TorchUNet
from lpdip.methods.dip import RATE
from lpdip.methods.prior.fit import BETAS, CODE_STD, RAMP
from lpdip.methods.prior.units import HEADROOM
from lpdip.metrics import cpsnr
from lpdip.operators import Blur, Downsample, Identity

SIGMA, WIDTH = 0.01, 32
BLUR = Blur.gaussian(1.6)
TAPS = torch.tensor(BLUR.kernel.sum(axis=0)).float().expand(3, 1, 1, -1)


def torch_blur(image):
    for taps in (TAPS, TAPS.transpose(2, 3)):
        axis, reach = 3 if taps is TAPS else 2, BLUR.reach
        ends = (image.narrow(axis, start, reach).flip(axis) for start in (0, -reach))
        image = functional.conv2d(torch.cat([next(ends), image, next(ends)], axis), taps, groups=3)
    return image


def nearest_fill(readings):
    places = ndimage.distance_transform_edt(np.isnan(readings[..., 0]), None, False, True)
    return readings[tuple(places)]


def cubic(readings):
    return ndimage.zoom(readings, (4, 4, 1), order=3, mode="reflect", grid_mode=True)


# The operator, the same in PyTorch, the share of pixels that is missing, and the simplest guess.
TASKS = {
    "Inpainting": (Identity(), lambda image: image, 0.5, nearest_fill),
    "4× enlargement": (Downsample(4), lambda image: functional.avg_pool2d(image, 4), 0, cubic),
    "Deblurring": (BLUR, torch_blur, 0, lambda readings: readings),
}


def torch_fit(readings, forward, side, steps):
    torch.manual_seed(0)
    target = torch.from_numpy(readings).permute(2, 0, 1)[None]
    present, target = target.isfinite().float(), target.nan_to_num()
    low, unit = 0, 1
    if present.all():  # such readings do not bound the image, so the sigmoid needs room
        colour = target.mean(dim=(2, 3), keepdim=True)
        reach = HEADROOM * (target - colour).std()
        low, unit = colour - reach, 2 * reach
    target = (target - low) / unit
    levels = lpdip.DIP(WIDTH).architecture(side**2, Identity()).most_levels(side**2)
    network = TorchUNet(32, 3, WIDTH, 0, levels).to(memory_format=torch.channels_last)
    adam = torch.optim.Adam(network.parameters(), RATE, BETAS, fused=True)
    code = CODE_STD * torch.randn(1, side, side, 32).permute(0, 3, 1, 2)
    for step in range(1, steps + 1):
        adam.param_groups[0]["lr"] = min(RAMP * step, RATE)
        adam.zero_grad()
        (present * (forward(network(code)) - target)).square().mean().backward()
        adam.step()
    with torch.no_grad():
        return (low + unit * network(code))[0].permute(1, 2, 0).numpy()


def measure(clean, task, options):
    """The scores of the simple guess, of lpdip and of PyTorch, and the last two's seconds."""
    operator, forward, missing, guess = task
    rng, readings = np.random.default_rng(0), operator.forward(clean)
    readings += SIGMA * rng.standard_normal(readings.shape, np.float32)
    readings[rng.random(readings.shape[:2]) < missing] = np.nan
    restore = functools.partial(lpdip.restore, readings, operator, sigma=SIGMA, rng=0, device="cpu")
    images, seconds = [guess(readings)], []
    for fit in (
        lambda steps: restore(method=lpdip.DIP(WIDTH, steps=steps)),
        lambda steps: torch_fit(readings, forward, len(clean), steps),
    ):
        fit(2)  # so that compilation is not timed
        image, spent = common.timed(functools.partial(fit, options.steps))
        images.append(image)
        seconds.append(spent)
    if options.vdip:
        images.append(restore(method="vdip"))
    return seconds + [cpsnr(image.clip(0, 1), clean) for image in images]


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--crop", type=int, default=96, help="a multiple of 32")
    parser.add_argument("--images", type=int, default=3)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--vdip", action="store_true", help="score VDIP() too")
    options = parser.parse_args()
    keep_freed_memory()
    torch.set_flush_denormal(True)
    crops = common.photographs(options.data, "kodak", options.images, options.crop).values()
    header = ["CPSNR, dB", "Simple guess", "`DIP`", "PyTorch", *["`VDIP()`"] * options.vdip]
    print(common.table([*header, "Seconds", "PyTorch's", "Ratio"], []))
    for name, task in TASKS.items():
        ours, theirs, *scores = np.mean([measure(crop, task, options) for crop in crops], axis=0)
        print(common.line([name, *scores, ours, theirs, theirs / ours]), flush=True)


if __name__ == "__main__":
    main()
