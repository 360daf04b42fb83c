"""Split a folder of photographs as for the shipped weights, into OUT/train and OUT/validation.

Every thirteenth file is held out. Each is cut to the middle of its height, without loss, which
brings the set down to 50 MB.

    python -m bench.quality.pretrained_data PHOTOGRAPHS OUT
"""

import argparse
from pathlib import Path

from PIL import Image

KEPT = 0.68  # of each photograph's height


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    for index, file in enumerate(sorted(arguments.photographs.rglob("*.webp"))):
        held_out = index % 13 == 6
        copy = arguments.out / ("validation" if held_out else "train") / f"{index:03}.webp"
        copy.parent.mkdir(parents=True, exist_ok=True)
        image = Image.open(file).convert("RGB")
        cut = round(image.height * (1 - KEPT) / 2)
        image = image.crop((0, cut, image.width, image.height - cut))
        image.save(copy, lossless=True, method=1, quality=30)


if __name__ == "__main__":
    main()
