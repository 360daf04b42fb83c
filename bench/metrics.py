"""Each metric's value and time beside scikit-image's and piq's, on the CPU.

python bench/metrics.py [DATA]
"""

from functools import partial

import common
import numpy as np
import piq
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from lpdip import metrics

WANG = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": -1}


def contestants(image, clean):
    """For each metric, our call, then scikit-image's and piq's."""
    tensors = [torch.from_numpy(x).permute(2, 0, 1)[None].contiguous() for x in (image, clean)]
    peers = {
        "cpsnr": (partial(peak_signal_noise_ratio, clean, image), partial(piq.psnr, *tensors)),
        "ssim": (
            partial(structural_similarity, image, clean, data_range=1, **WANG),
            partial(piq.ssim, *tensors, downsample=False),
        ),
        "fsim": (None, partial(piq.fsim, *tensors, chromatic=False)),
        "fsimc": (None, partial(piq.fsim, *tensors)),
    }
    return {name: (partial(getattr(metrics, name), image, clean), *peers[name]) for name in peers}


def main():
    options = common.parser(__doc__).parse_args()
    (photograph,) = common.photographs(options.data, "kodak", count=1).values()
    rng, rows = np.random.default_rng(0), []
    for height, width in ((101, 77), (512, 768), (2001, 3001)):
        clean = np.pad(photograph, ((0, height), (0, width), (0, 0)), "symmetric")
        clean = clean[:height, :width].copy()
        image = (clean + 0.05 * rng.standard_normal(clean.shape, np.float32)).clip(0, 1)
        for name, calls in contestants(image, clean).items():
            values = [float(call()) for call in calls if call]
            repeats = 2 if height > 1000 else 7
            times = [call and 1000 * common.best_time(call, repeats, False) for call in calls]
            ratio = min(filter(None, times[1:])) / times[0]
            difference = f"{min(abs(value - values[0]) for value in values[1:]):.0e}"
            rows.append([f"{height}×{width}", name, *times, f"{ratio:.1f}×", difference])
    header = ["Size", "Metric", "lpdip, ms", "scikit-image", "piq", "Speed-up", "Difference"]
    print(common.table(header, rows))


if __name__ == "__main__":
    main()
