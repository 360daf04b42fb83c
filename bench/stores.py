"""An OME-Zarr volume that is larger than the memory allowed, against a part of it in memory.

python -m bench.stores FOLDER [--depth 512] [--side 2048] [--blocks N]

The volume of 16-bit voxels is 4 GiB by default. With `--blocks`, the command is killed after so
many, run again, and killed again. It needs Linux, for the cap on the address space.
"""

import argparse
import re
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from scipy.ndimage import gaussian_filter

import lpdip
from lpdip.io import Picture, Stack, ome_zarr

CAP = 3 * 2**29  # bytes
PERIOD = (32, 256, 256)  # of the volume, which repeats so that it is quick to make
SPACING = {"Z": 0.4, "Y": 0.1, "X": 0.1}


def make(path: Path, shape: tuple[int, int, int]) -> None:
    rng = np.random.default_rng(0)
    field = gaussian_filter(rng.normal(size=PERIOD), (1.5, 5, 5), mode="wrap")
    cells = rng.poisson(10 + 60 * (field / field.std()).clip(0)) + rng.normal(100, 2, PERIOD)
    picture = Picture.of_stack(np.broadcast_to(np.uint16(0), shape), Stack("ZYX", SPACING))
    array = ome_zarr.create(path, picture, np.uint16)
    slab = np.tile(cells.astype(np.uint16), (1, shape[1] // PERIOD[1], shape[2] // PERIOD[2]))
    for front in range(0, shape[0], PERIOD[0]):
        array[front : front + PERIOD[0]] = slab
    ome_zarr.finish(path, picture)


def run(source: Path, target: Path, blocks: float) -> tuple[list[tuple], list[float], int]:
    """The blocks that this run wrote, its processor time after each, and its peak of memory."""
    journal = target.with_suffix(".unfinished.zarr") / "journal.txt"

    def written() -> list[str]:
        return journal.read_text().splitlines()[1:] if journal.exists() else []

    command = [sys.executable, "-m", "lpdip", "denoise", str(source), "-o", str(target), "-f"]
    before, times, peak, lines = len(written()), [], 0, []
    process = psutil.Popen(
        command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    )
    while process.poll() is None and len(times) < blocks:
        peak = max(peak, process.memory_info().rss)
        lines = written()[before:] or lines
        times += [sum(process.cpu_times()[:2])] * (len(lines) - len(times))
        time.sleep(0.02)
    if process.poll() is None:
        process.kill()
    elif process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    process.wait()
    ends = [np.reshape(re.findall(r"\d+", line), (3, 2)).astype(int).tolist() for line in lines]
    return [tuple(slice(*pair) for pair in each) for each in ends], times, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--depth", type=int, default=512)
    parser.add_argument("--side", type=int, default=2048)
    parser.add_argument("--blocks", type=int, default=np.inf)
    options = parser.parse_args()
    shape = options.depth, options.side, options.side
    source = options.folder / f"{'x'.join(map(str, shape))}.zarr"
    target = source.with_suffix(".clean.zarr")
    if not source.exists():
        make(source, shape)
    volume = ome_zarr.opened(source)[0]
    for _ in range(1 if options.blocks == np.inf else 2):
        keys, times, peak = run(source, target, options.blocks)
        voxels = sum(np.broadcast_to(0, shape)[key].size for key in keys[1:])
        streamed = (times[-1] - times[0]) / voxels
        print(
            f"{len(keys)} blocks from {keys[0]}: the first after {times[0]:.0f} s of the processor,"
        )
        print(f"then {streamed * 1e6:.2f} µs a voxel; a peak of {peak / 2**20:.0f} MiB")

    part = volume[:32, :1024, :1024]
    lpdip.denoise(part[:16, :64, :64])
    start = time.process_time()
    expected = lpdip.denoise(part, spacing=(4, 1, 1))
    in_memory = (time.process_time() - start) / part.size
    print(f"a part in memory: {in_memory * 1e6:.2f} µs a voxel; ratio {streamed / in_memory:.2f}")
    result = ome_zarr.reopened(
        target if target.exists() else target.with_suffix(".unfinished.zarr")
    )
    inside = np.s_[:16, :512, :512]
    difference, removed = (np.std(x[inside] - expected[inside]) for x in (result, part))
    print(
        f"RMS difference {difference:.2f}, of which rounding gives 0.29; {removed:.1f} was removed"
    )


if __name__ == "__main__":
    main()
