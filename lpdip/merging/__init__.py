"""From many frames to the evidence of each pixel: calibrate, align, match, reject, accumulate.

Frames are compared on the host, by their small guides. Their readings are summed on the device.
"""

try:
    import cv2  # noqa: F401
except ImportError as error:
    raise ModuleNotFoundError(
        'merging needs OpenCV: pip install "lpdip[merge]"', name="cv2"
    ) from error
