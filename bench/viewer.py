"""The napari plugin: the time of a preview of 512×512, and the manual's screenshot.

xvfb-run -s "-screen 0 1400x900x24" python -m bench.viewer [PICTURE]
"""

import sys
import time

import napari
import numpy as np
from qtpy.QtWidgets import QApplication
from scipy.ndimage import gaussian_filter

import lpdip


def nuclei(shape: tuple[int, int]) -> np.ndarray:
    """Simulated, at some 20 photons a pixel."""
    rng = np.random.default_rng(0)
    outline, texture = (gaussian_filter(rng.normal(size=shape), sigma) for sigma in (22, 2.5))
    light = gaussian_filter((outline > 0.6 * outline.std()) * (20 + 5 * texture / texture.std()), 1)
    return rng.poisson(2 + light.clip(0)) + rng.normal(100, 1.5, shape).astype(np.float32)


def main() -> None:
    viewer = napari.Viewer()
    viewer.window.resize(1300, 720)
    viewer.add_image(nuclei((640, 800)), name="nuclei", scale=(0.1, 0.1), contrast_limits=(98, 138))
    panel = viewer.window.add_plugin_dock_widget("lpdip")[1]
    panel.preview.value = True
    times = []
    for strength in (0.5, 0.6, 0.7, 0.8, 0.9, 1):
        start = np.array([time.perf_counter(), time.process_time()])
        panel.strength.value = strength
        while panel.status.value == "Working...":
            QApplication.processEvents()
            time.sleep(0.002)
        times.append((time.perf_counter(), time.process_time()) - start)
    wall, processor = np.median(times[1:], axis=0)
    print(f"From the slider to the layer: {wall:.2f} s, and {processor:.2f} s of the processor")
    if sys.argv[1:]:
        lpdip.io.imwrite(sys.argv[1], viewer.window.screenshot(flash=False)[..., :3])
    viewer.close()


if __name__ == "__main__":
    main()
