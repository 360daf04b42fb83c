"""Stacking many frames of one subject into one image with a variance for each value.

`lpdip.merge` calls `stack.Stacker`, which calibrates, registers, grades and sums the frames, and
rejects outliers. docs/internals/merging.md explains the steps. The files share these terms:

- The *reference* is the frame whose pixel grid, brightness and background the result has.
- A *sky* is a star field on a plain background. Any other subject is a *scene*.
- A *colour* is one of a mosaic's filters, or one of an image's channels.
- A *guide* is a half-size copy of a frame with every colour at every pixel (see `guides`).

Frames are compared on the host, by their guides. Their readings are summed on the device.
"""

try:
    import cv2  # noqa: F401
except ImportError as error:
    raise ModuleNotFoundError(
        'merging needs OpenCV: pip install "lpdip[merge]"', name="cv2"
    ) from error
