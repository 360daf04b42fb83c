"""The plugin, in a real napari window. `.ci/slow` runs these on a virtual screen."""

import numpy as np
import pytest

import lpdip

napari = pytest.importorskip("napari")
pytest.importorskip("pytestqt")

PREVIEW = "lpdip preview"


def noisy(*shape):
    rows, columns = np.indices(shape[-2:])
    return np.random.default_rng(0).normal(
        100 + 50 * np.sin(rows / 5) * np.cos(columns / 7), 10, shape
    )


@pytest.fixture
def viewer(qtbot):
    window = napari.Viewer()
    yield window
    window.close()


@pytest.fixture
def panel(viewer):
    """As napari finds it from the installed manifest."""
    return viewer.window.add_plugin_dock_widget("lpdip")[1]


@pytest.fixture
def finish(qtbot, panel):
    def wait():
        qtbot.wait(300)
        qtbot.waitUntil(lambda: panel.status.value != "Working...", timeout=300_000)

    return wait


def test_a_volume_and_its_error_are_the_public_calls_in_the_layers_place(viewer, panel, finish):
    volume = noisy(5, 40, 48)
    viewer.add_image(volume, name="cells", scale=(2, 0.5, 0.5), translate=(0, 7, 9), units="um")
    panel.error.value, panel.strength.value = True, 0.5
    panel.run.native.click()
    finish()
    image, info = lpdip.denoise(
        volume, strength=0.5, spacing=(2, 0.5, 0.5), rng=0, full_output=True
    )
    for name, expected in (("cells restored", image), ("cells error", info.error)):
        layer = viewer.layers[name]
        np.testing.assert_allclose(layer.data, expected, atol=1e-3)
        np.testing.assert_allclose(layer.data_to_world((1, 2, 4)), (2, 8, 11))
        assert layer.units == viewer.layers["cells"].units


def test_a_layer_is_deconvolved_by_another(viewer, panel, finish):
    blur = lpdip.operators.Blur.gaussian(1)
    source = viewer.add_image(np.dstack([noisy(40, 48)] * 3), name="soft", rgb=True)
    panel.kernel.value, panel.layer.value = viewer.add_image(900 * blur.kernel), source
    panel.run.native.click()
    finish()
    expected = lpdip.restore(source.data, blur.measured(900 * blur.kernel), spacing=(1, 1), rng=0)
    np.testing.assert_allclose(viewer.layers["soft restored"].data, expected, atol=0.1)


def test_a_psf_of_finer_pixels_is_resampled(viewer, panel, finish):
    fine = lpdip.operators.Blur.gaussian(3)
    source = viewer.add_image(noisy(40, 48), name="soft", scale=(0.1, 0.1))
    panel.kernel.value = viewer.add_image(fine.kernel, scale=(0.05, 0.05))
    panel.layer.value = source
    panel.run.native.click()
    finish()
    expected = lpdip.restore(source.data, fine.measured(fine.kernel, 0.5), rng=0)
    np.testing.assert_allclose(viewer.layers["soft restored"].data, expected, atol=0.1)


@pytest.mark.parametrize("is_pyramid", [False, True])
def test_the_preview_follows_the_view_and_the_strength(viewer, panel, finish, is_pyramid):
    stack = noisy(3, 700, 900)
    data = [stack, stack[:, ::2, ::2]] if is_pyramid else stack
    layer = viewer.add_image(data, scale=(1, 0.5, 0.5), translate=(0, 100, 0))
    panel.preview.value = True
    finish()
    assert viewer.layers[PREVIEW].data.shape == (1, 512, 512)
    viewer.dims.set_point(0, 2)
    viewer.scene.camera.center = (250, 440)
    for strength in (0.2, 0.4, 0):
        panel.strength.value = strength
    finish()
    preview = viewer.layers[PREVIEW]
    corner = np.round(layer.world_to_data(preview.data_to_world((0, 0, 0)))).astype(int)
    end = corner + preview.data.shape
    assert corner.tolist() == [2, 300 - 256, 900 - 512]
    np.testing.assert_allclose(preview.data, stack[tuple(map(slice, corner, end))], atol=0.01)
    assert panel.layer.choices == (layer,)
    panel.preview.value = False
    assert PREVIEW not in viewer.layers


def test_a_run_shows_progress_and_can_be_cancelled(viewer, panel, finish, qtbot):
    viewer.add_image(noisy(400, 128, 128))
    panel.volume.value = False
    panel.run.native.click()
    qtbot.waitUntil(lambda: panel.progress.value > 0, timeout=300_000)
    panel.cancel.native.click()
    finish()
    assert panel.status.value == "Cancelled" and len(viewer.layers) == 1


def test_a_failure_is_shown_in_the_panel(viewer, panel, finish):
    viewer.add_image(np.full((20, 20), np.nan), contrast_limits=(0, 1))
    panel.run.native.click()
    finish()
    assert "finite" in panel.status.value
