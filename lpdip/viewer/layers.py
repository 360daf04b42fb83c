"""From a napari layer to readings, and from a result to a layer in the same place."""

from typing import Any

import numpy as np
from napari.utils.transforms import CompositeAffine

PREVIEW_SIDE = 512  # In pixels. Only the middle of a wider view is previewed.
PLACEMENT = ("scale", "translate", "rotate", "shear")
APPEARANCE = ("rgb", "colormap", "contrast_limits", "gamma", "blending")


def full_size(layer: Any) -> Any:
    """The layer's array, or the finest level of its pyramid."""
    return layer.data[0] if layer.multiscale else layer.data


def pixel_ratios(psf: Any, layer: Any) -> np.ndarray:
    """The size of a PSF layer's pixels over another's. A scale of all ones is no calibration."""
    own, other = np.abs(psf.scale), np.abs([*psf.scale, *layer.scale][-psf.ndim :])
    return np.ones(psf.ndim) if (own == 1).all() or (other == 1).all() else own / other


def visible(viewer: Any, layer: Any, depth_reach: int) -> tuple[slice, ...]:
    """The part of the layer at the view's middle, with `depth_reach` slices on either side."""
    if viewer.dims.displayed != tuple(range(viewer.dims.ndim))[-2:]:
        raise ValueError("the preview needs a 2-D view of the last two axes")
    middle = layer.world_to_data((*viewer.dims.point[:-2], *viewer.scene.camera.center[-2:]))
    shape = np.array(full_size(layer).shape[: layer.ndim])
    # Any axis before the slices, such as time, keeps only the position that is shown.
    wanted = [*[1] * layer.ndim, 1 + 2 * depth_reach, PREVIEW_SIDE, PREVIEW_SIDE][-layer.ndim :]
    sides = np.minimum(wanted, shape)
    starts = np.clip(np.round(middle) - sides // 2, 0, shape - sides).astype(int)
    return tuple(map(slice, starts.tolist(), (starts + sides).tolist()))


def placed_like(layer: Any, region: tuple[slice, ...] = ()) -> dict[str, Any]:
    """The options that put a new layer over `layer`, or over a `region` of it."""
    options = {name: getattr(layer, name) for name in PLACEMENT}
    if region:
        options["translate"] = CompositeAffine(**options)([part.start for part in region])
    return options | {name: getattr(layer, name) for name in ("affine", "units", "axis_labels")}


def shown_like(layer: Any) -> dict[str, Any]:
    """The options that give a new layer the colours and contrast of `layer`."""
    return {name: getattr(layer, name) for name in APPEARANCE}
