"""A DNG and lpdip's DNG of it, in darktable and RawTherapee: do they develop alike?

    python -m bench.quality.developers DATA --pictures FOLDER

It needs darktable-cli or rawtherapee-cli, and reads the DNG files in DATA/raw. Each figure is the
largest difference in any colour, as a percentage of the original's value in linear light, between
averages over a tenth of the width and height. `--steps 0` is quicker, and has the same averages.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import lpdip
from bench import common
from lpdip.cli import main as command

PARTS = 10


def darktable(source, target):
    settings = ["--configdir", target.parent / "settings", "--library", ":memory:"]
    settings += ["--conf", "plugins/darkroom/workflow=none"]
    return ["darktable-cli", source, target, "--width", "1000", "--hq", "1", "--core", *settings]


def rawtherapee(source, target):
    profile = target.with_suffix(".pp3")
    # Releases after 5.9 can apply gain maps, if asked. No border is trimmed, as none is from ours.
    profile.write_text("[RAW]\nFlatFieldFromMetaData=true\n[RAW Bayer]\nBorder=0\n")
    return ["rawtherapee-cli", "-o", target, "-p", profile, "-t", "-b16", "-Y", "-c", source]


def develop(developer, source, target):
    subprocess.run(developer(source, target), check=True, capture_output=True)
    image = lpdip.io.imread(target)[..., :3]
    return image / np.float32(np.iinfo(image.dtype).max)


def averages(srgb):
    linear = np.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92)
    bands = np.array_split(linear, PARTS)
    return np.array(
        [[part.mean((0, 1), float) for part in np.array_split(b, PARTS, 1)] for b in bands]
    )


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--steps", default="0")
    parser.add_argument("--pictures", type=Path, help="for our DNG, and both developments")
    options = parser.parse_args()
    if options.data is None:
        parser.error("this benchmark needs a data folder")
    developers = [d for d in (darktable, rawtherapee) if shutil.which(f"{d.__name__}-cli")]
    rows = []
    for source in sorted((options.data / "raw").glob("*.dng")):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            ours = folder / "ours.dng"
            if command(["demosaic", str(source), "-o", str(ours), "--steps", options.steps]):
                raise SystemExit(1)
            if options.pictures:
                shutil.copy(ours, options.pictures / source.name)
            for developer in developers:
                program = developer.__name__
                images = [
                    develop(developer, path, folder / f"{program}-{path.stem}.tif")
                    for path in (source, ours)
                ]
                errors = 100 * abs(averages(images[1]) / averages(images[0]) - 1).max(axis=2)
                corners = errors[:: PARTS - 1, :: PARTS - 1].max()
                size = ours.stat().st_size / 1e6
                rows.append([source.name, program, corners, np.median(errors), errors.max(), size])
                if options.pictures:
                    step = max(images[0].shape[1] // 1000, 1)
                    sheet = np.hstack([image[::step, ::step] for image in images])
                    lpdip.io.imwrite(options.pictures / f"{source.stem}-{program}.jpg", sheet)
    print(common.table(["File", "Developer", "Corners", "Median", "Worst", "Our MB"], rows))


if __name__ == "__main__":
    main()
