"""Train the two networks inside `estimate_noise`, and replace their weights in the source tree.

    python -m bench.quality.noise_train DATA [--networks cells spectrum] [--cache FOLDER]

It reads the photographs in DATA/train. Each scene has its own seed, below two million. The network
for the spectrum learns from the levels that the one for cells finds, so it comes second.
Simulating takes most of the time, so `--cache` keeps the examples for another run with the same
features.
"""

import pickle
from pathlib import Path

import numpy as np
from tqdm import tqdm

from bench import common
from lpdip.sensor.estimation import network
from lpdip.training import noise, noise_examples

CHUNK = 500  # Scenes in a file of the cache.
# Each network's makers of examples with their seeds, its objective, and its steps.
NETWORKS = {
    "cells": (
        {
            noise_examples.cell_examples: range(40_000),
            noise_examples.rare_examples: range(500_000, 506_000),
            noise_examples.photon_examples: range(600_000, 604_000),
        },
        noise.CELLS,
        80_000,
    ),
    "spectrum": (
        {noise_examples.spectrum_examples: range(1_500_000, 1_509_000)},
        noise.SPECTRUM,
        27_000,
    ),
}


def simulated(make, seeds, pictures, cache):
    examples = []
    for first in tqdm(seeds[::CHUNK], "Simulating"):
        path = cache and cache / f"{first}.pickle"
        if path and path.exists():
            examples += pickle.loads(path.read_bytes())
            continue
        rngs = map(np.random.default_rng, range(first, min(first + CHUNK, seeds.stop)))
        chunk = [example for rng in rngs for example in make(pictures, rng)]
        if path:
            cache.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pickle.dumps(chunk))
        examples += chunk
    return examples


def main():
    parser = common.parser(__doc__, device=False)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--scenes", type=int, help="at most this many from each maker")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    photographs = common.photographs(options.data, "train").values()
    pictures = [(255 * photograph).round().astype(np.uint8) for photograph in photographs]
    del photographs
    for name in options.networks:
        makers, objective, steps = NETWORKS[name]
        examples, steps, rng = [], options.steps or steps, np.random.default_rng(0)
        for make, seeds in makers.items():
            examples += simulated(make, seeds[: options.scenes], pictures, options.cache)
        with tqdm(total=steps, desc=f"Training on {len(examples)} examples") as bar:
            weights = noise.train(examples, objective, steps, rng, lambda _, bar=bar: bar.update())
        halves = {layer: array.astype(np.float16) for layer, array in weights.items()}
        np.savez_compressed(network.weights_path(name), **halves)
        network.shipped.cache_clear()


if __name__ == "__main__":
    main()
