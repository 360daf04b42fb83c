"""From many frames to one set of readings: calibrate, register, judge, reject and sum.

Frames are compared on the host, by their half-size guides. Their readings are summed on the device.
`stack.stacked` runs the steps, and docs/internals/merging.md explains them.
"""

try:
    import cv2  # noqa: F401
except ImportError as error:
    raise ModuleNotFoundError(
        'merging needs OpenCV: pip install "lpdip[merge]"', name="cv2"
    ) from error
