"""Scheme T, which learns alpha and p, against scheme B at p = 2. It resumes where it stopped.

Each whole image's parameters are learned from its own clean copy, as in the paper, so these are
the most that each scheme can give. The last column is `denoise_tvp(noisy)`, which has no copy.
"""

import functools

import numpy as np

import lpdip
from bench import common
from bench.quality import learn_pairs


def schemes(pair, device):
    b, t = (lpdip.learn_tvp(*pair, p=p, device=device) for p in (2, None))
    alone = learn_pairs.error_at(pair, None, None, device, tol=None)
    score_b, score_t, score_alone = map(learn_pairs.psnr, (b.error, t.error, alone))
    return [b.alpha, score_b, t.alpha, t.p, score_t, score_t - score_b, score_alone]


def main():
    options = learn_pairs.parser(__doc__, "learn_kodak")
    options.add_argument("--subset", default="kodak")
    options.add_argument("--count", type=int, help="images (default: all)")
    options.add_argument("--sigma", type=float, default=0.1)
    arguments = options.parse_args()
    store, rows = learn_pairs.store(arguments), {}
    for name, image in common.photographs(
        arguments.data, arguments.subset, arguments.count
    ).items():
        pair = learn_pairs.noisy_pair(name, image, arguments.sigma)
        key = f"{arguments.subset} {arguments.sigma} {name}"
        rows[name] = store.get(key, functools.partial(schemes, pair, arguments.device))
    means = np.mean(list(rows.values()), axis=0).tolist()
    rows["mean"] = [None, means[1], None, None, *means[4:]]
    header = ["Image", "B: α", "B: dB", "T: α", "T: p", "T: dB", "Gain", "No clean image: dB"]
    print(common.table(header, ([name, *row] for name, row in rows.items()), digits=3))


if __name__ == "__main__":
    main()
