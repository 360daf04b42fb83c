"""Train the network inside `estimate_noise`, and replace its weights in the source tree.

    python -m bench.quality.noise_train DATA [--steps 16000] [--examples FILE] [--resume]

It reads the photographs in DATA/train. Each scene has its own seed. Simulating them takes most of
the time, so `--examples` keeps them in a file, for another run with the same features.
The shipped weights are from the defaults, followed by `--resume --steps 14000`.
"""

import pickle
from pathlib import Path

import numpy as np
from tqdm import tqdm

from bench import common
from lpdip.sensor.estimation.texture import WEIGHTS
from lpdip.training.texture import train
from lpdip.training.texture_examples import examples

FIRST_SYNTHETIC = 100_000


def simulated(options):
    photographs = common.photographs(options.data, "train").values()
    pictures = [(255 * photograph).round().astype(np.uint8) for photograph in photographs]
    scenes = [(pictures, seed) for seed in range(options.scenes)]
    scenes += [([], FIRST_SYNTHETIC + seed) for seed in range(options.synthetic)]
    return [
        example
        for sources, seed in tqdm(scenes, "Simulating")
        for example in examples(sources, np.random.default_rng(seed))
    ]


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--scenes", type=int, default=8000)
    parser.add_argument("--synthetic", type=int, default=2000, help="more, without photographs")
    parser.add_argument("--steps", type=int, default=16000)
    parser.add_argument("--examples", type=Path, help="read if it exists, and otherwise written")
    parser.add_argument("--resume", action="store_true", help="go on from the present weights")
    options = parser.parse_args()
    if options.examples and options.examples.exists():
        labelled = pickle.loads(options.examples.read_bytes())
    else:
        labelled = simulated(options)
        if options.examples:
            options.examples.write_bytes(pickle.dumps(labelled))
    start = dict(np.load(WEIGHTS)) if options.resume else None
    rng = np.random.default_rng(int(options.resume))
    with tqdm(total=options.steps, desc="Training") as bar:
        weights = train(labelled, options.steps, rng, lambda *_: bar.update(), start)
    np.savez_compressed(WEIGHTS, **{name: w.astype(np.float16) for name, w in weights.items()})


if __name__ == "__main__":
    main()
