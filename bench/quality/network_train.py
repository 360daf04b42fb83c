"""Train the pre-trained method's network from nothing. The defaults take 12 minutes of a GPU.

    python -m bench.quality.network_train DATA -o weights.npz --device cuda [--pause-after 3]
    python -m bench.quality.network_train DATA --pack SMALL    # SMALL then serves as DATA

It reads the photographs in DATA/train, and holds out every thirteenth to score on. The same
command resumes a run that paused or was interrupted. The batch, the patch and the rate are those
with which an H100 trained release 0.1.0, at 247 steps a second. No GPU has run this recipe.
"""

import shutil
from pathlib import Path

import numpy as np

import lpdip
from bench import common
from lpdip.io.formats import READABLE

MOST_PACKED_BYTES = 48_000_000  # This leaves room for an archive's headers below 50 MB.


def pictures(data):
    paths = sorted(path for path in (data / "train").rglob("*") if path.suffix in READABLE)
    if not paths:
        raise SystemExit(f"{data / 'train'} holds no pictures")
    return paths


def pack(data, folder):
    """Copy a seeded random subset of the pictures."""
    paths = np.random.default_rng(0).permutation(pictures(data))
    totals = np.cumsum([path.stat().st_size for path in paths])
    chosen = paths[totals <= MOST_PACKED_BYTES]
    for path in chosen:
        copy = folder / path.relative_to(data)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    print(f"{len(chosen)} of {len(paths)} pictures, {totals[len(chosen) - 1] / 1e6:.1f} MB")


def report(step, scores):
    print(f"step {step}:", ", ".join(f"{name} {dB:.2f}" for name, dB in scores.items()), flush=True)


def main():
    parser = common.parser(__doc__)
    job = parser.add_mutually_exclusive_group(required=True)
    job.add_argument("-o", "--output", type=Path, help="the weights file to write")
    job.add_argument("--pack", type=Path, help="only copy under 50 MB of the pictures to here")
    parser.add_argument("--minutes", type=float, default=12, help="of the whole run")
    parser.add_argument("--pause-after", type=float, help="minutes of this sitting")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--patch", type=int, default=128)
    parser.add_argument("--rate", type=float, default=0.005)
    parser.add_argument("--start", help="go on from these weights, anchored to them on mosaics")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.pack:
        pack(options.data, options.pack)
        return
    result = lpdip.training.train(
        [lpdip.io.imread(path) for path in pictures(options.data)],
        options.output,
        minutes=options.minutes,
        pause_after=options.pause_after,
        batch=options.batch,
        patch=options.patch,
        rate=options.rate,
        start=options.start,
        anchor=options.start is not None,
        rng=options.seed,
        device=options.device,
        report=report,
    )
    state = "Finished" if result.is_finished else "Paused, for the same command to resume,"
    print(f"{state} after {result.steps} steps and {result.seconds:.0f} s")


if __name__ == "__main__":
    main()
