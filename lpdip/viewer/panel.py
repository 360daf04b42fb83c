"""The plugin's panel. Its jobs run in one background thread, and each stops the one before."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import napari
import numpy as np
from magicgui import widgets
from superqt.utils import ensure_main_thread

import lpdip
from lpdip.viewer import layers

PREVIEW = "lpdip preview"


class Panel(widgets.Container):
    """Denoises a layer, or deconvolves it if a blur is given."""

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        self._viewer, self._thread = viewer, ThreadPoolExecutor(1)
        self._stop, self._is_running = threading.Event(), False
        self.layer = widgets.ComboBox(label="Layer", choices=self._images)
        self.kernel = widgets.ComboBox(label="PSF", choices=self._images, nullable=True)
        self.blur = widgets.FloatSpinBox(label="or Gaussian σ", max=20, step=0.1)
        self.strength = widgets.FloatSlider(label="Strength", value=1, max=2, step=0.05)
        self.volume = widgets.CheckBox(text="The third axis from the end is depth", value=True)
        self.error = widgets.CheckBox(text="Add the standard error as a layer")
        self.preview = widgets.CheckBox(text="Preview the visible region")
        self.run, self.cancel = widgets.PushButton(text="Run"), widgets.PushButton(text="Cancel")
        self.progress, self.status = widgets.ProgressBar(max=100), widgets.TextEdit()
        previewed = self.layer, self.kernel, self.blur, self.strength, self.preview
        others = self.volume, self.error, self.run, self.cancel, self.progress, self.status
        super().__init__(widgets=[*previewed, *others])

        self.kernel.value, self.status.read_only = None, True
        self.layer.changed.connect(self._remove_preview)
        for widget in previewed:
            widget.changed.connect(self._start_preview)
        for event in (viewer.scene.camera.events.center, viewer.dims.events.point):
            event.connect(self._start_preview)
        self.run.clicked.connect(lambda: self._start(is_preview=False))
        self.cancel.clicked.connect(lambda: self._stop.set())

    def _images(self, _: Any) -> list[tuple[str, Any]]:
        images = (x for x in self._viewer.layers if isinstance(x, napari.layers.Image))
        return [(layer.name, layer) for layer in images if layer.name != PREVIEW]

    def _operator(self) -> Any:
        if (psf := self.kernel.value) is not None:
            ratios = layers.pixel_ratios(psf, self.layer.value)
            return lpdip.operators.Blur.measured(layers.full_size(psf), ratios.tolist())
        return lpdip.operators.Blur.gaussian(self.blur.value) if self.blur.value else None

    def _start_preview(self, *_: Any) -> None:
        if not self._is_running:  # A preview never stops a run on the whole layer.
            self._start(is_preview=True)

    def _start(self, is_preview: bool) -> None:
        """Read the controls and the view, which only this thread may do, and queue the work."""
        self._stop.set()
        self._stop, layer = threading.Event(), self.layer.value
        if layer is None or not (is_preview and self.preview.value):
            self._remove_preview()
        if layer is None or (is_preview and not self.preview.value):
            return
        try:
            operator = self._operator()
            reach = operator.depth_reach if operator else 0
            region = layers.visible(self._viewer, layer, reach) if is_preview else ()
        except ValueError as error:
            self.status.value = str(error)
            return
        spacing = np.abs(layer.scale[-3 if self.volume.value else -2 :])
        restore = functools.partial(
            lpdip.restore, operator=operator, strength=self.strength.value, spacing=spacing, rng=0
        )
        self._is_running, self.status.value = not is_preview, "Working..."
        self._thread.submit(self._work, self._stop, restore, layer, region, self.error.value)

    def _work(
        self, stop: threading.Event, restore: Any, layer: Any, region: Any, with_error: bool
    ) -> None:
        """Run a job in the background thread. Only a preview has a `region`.

        Qt's widgets may be touched only by the main thread, to which `unless_stopped` sends calls.
        """

        @ensure_main_thread
        def unless_stopped(action: Callable[..., Any], *arguments: Any, **options: Any) -> None:
            if not stop.is_set():
                action(*arguments, **options)

        def report(fraction: float) -> None:
            if stop.is_set():
                raise CancelledError("Cancelled")
            unless_stopped(setattr, self.progress, "value", round(100 * fraction))

        try:
            report(0)
            readings = layers.full_size(layer)[region] if region else layers.full_size(layer)
            image, info = restore(readings, full_output=True, callback=lambda x: report(x.fraction))
            unless_stopped(self._show, image, layer, region)
            if with_error and not region and not stop.is_set():
                error = info.error[..., :3].mean(axis=-1) if layer.rgb else info.error
                options = layers.placed_like(layer) | {"name": f"{layer.name} error"}
                unless_stopped(self._viewer.add_image, error, colormap="magma", **options)
            message = "\n".join([repr(info.noise), *info.notes])
        except Exception as failure:  # Nobody waits for this thread, so the panel must show it.
            message = str(failure)
        self._finish(stop, message)

    @ensure_main_thread
    def _finish(self, stop: threading.Event, message: str) -> None:
        if stop is self._stop:  # Otherwise a newer job has taken over the panel.
            self._is_running, self.progress.value = False, 0
            self.status.value = "Cancelled" if stop.is_set() else message

    def _show(self, image: Any, layer: Any, region: tuple[slice, ...]) -> None:
        options = layers.placed_like(layer, region) | layers.shown_like(layer)
        if region and PREVIEW in self._viewer.layers:
            preview = self._viewer.layers[PREVIEW]
            preview.data, preview.translate = image, options["translate"]
            preview.contrast_limits = layer.contrast_limits
        else:
            name = PREVIEW if region else f"{layer.name} restored"
            self._viewer.add_image(image, name=name, **options)

    def _remove_preview(self) -> None:
        if PREVIEW in self._viewer.layers:
            self._viewer.layers.remove(PREVIEW)
