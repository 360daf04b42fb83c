"""Many images in one array, for a kernel that may read any of them."""

from collections.abc import Sequence

import numpy as np

from lpdip_kernels import Array, Kernels


class Atlas:
    """Images of any sizes, end to end in one array on the device."""

    def __init__(self, kernels: Kernels, images: Sequence[Array], dtype: type) -> None:
        self.shapes = np.array([image.shape[:2] for image in images])
        ends = np.cumsum(self.shapes.prod(axis=1))
        starts = np.concatenate([[0], ends[:-1]])
        self.extents = kernels.asarray(np.column_stack([starts, self.shapes]), np.int64)
        self.pixels = kernels.xp.empty((int(ends[-1]), images[0].shape[2]), dtype)
        for image, start, end in zip(images, starts.tolist(), ends.tolist(), strict=True):
            self.pixels[start:end] = kernels.asarray(image, dtype).reshape(end - start, -1)
