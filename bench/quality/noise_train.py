"""Train the network inside `estimate_noise`, and replace its weights in the source tree.

    python -m bench.quality.noise_train DATA [--scenes 6000] [--synthetic 1500] [--steps 11000]

It reads the photographs in DATA/train. Each scene has its own seed.
"""

import numpy as np
from tqdm import tqdm

from bench import common
from lpdip.sensor.estimation.texture import WEIGHTS
from lpdip.training.texture import train
from lpdip.training.texture_examples import examples

FIRST_SYNTHETIC = 100_000


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--scenes", type=int, default=6000)
    parser.add_argument("--synthetic", type=int, default=1500, help="more, without photographs")
    parser.add_argument("--steps", type=int, default=11000)
    options = parser.parse_args()
    photographs = common.photographs(options.data, "train").values()
    pictures = [(255 * photograph).round().astype(np.uint8) for photograph in photographs]
    scenes = [(pictures, seed) for seed in range(options.scenes)]
    scenes += [([], FIRST_SYNTHETIC + seed) for seed in range(options.synthetic)]
    labelled = []
    for sources, seed in tqdm(scenes, "Simulating"):
        labelled += examples(sources, np.random.default_rng(seed))
    with tqdm(total=options.steps, desc="Training") as bar:
        weights = train(labelled, options.steps, np.random.default_rng(0), lambda *_: bar.update())
    np.savez_compressed(WEIGHTS, **{name: w.astype(np.float16) for name, w in weights.items()})


if __name__ == "__main__":
    main()
