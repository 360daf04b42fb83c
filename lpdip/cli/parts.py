"""Dividing a picture into the planes or volumes that are denoised, each on its own."""

from dataclasses import dataclass

import numpy as np

from lpdip.io import Picture
from lpdip.io.stacks import SPACE, UNLABELLED

Numbers = float | list[float] | None


@dataclass(frozen=True)
class Parts:
    """Only space is smoothed: never wells, time points or channels, unless the user asks."""

    apart: tuple[int, ...]  # The picture's axes that number the parts.
    channel_axis: int | None  # Within a part, counted from its end.
    spacing: Numbers
    guessed_depth: bool  # Whether an axis that the file does not name was taken for space.

    @classmethod
    def of(
        cls,
        picture: Picture,
        channel_axis: str | None = None,
        spacing: Numbers = None,
        skew: Numbers = None,
        time: bool = False,
    ) -> "Parts":
        """For a picture without alpha. A list of `spacing` or `skew` sets the number of axes.

        With `time`, time points take the place of depth.
        """
        axes = picture.axes
        channel = _channel(picture, channel_axis)
        rest = [axis for axis in range(len(axes)) if axis != channel]
        space = [axis for axis in rest if axes[axis] in ("TYX" if time else SPACE)]
        unnamed = [axis for axis in rest if axes[axis] in UNLABELLED]
        if channel_axis is not None and picture.has_channels and rest[-1] == len(axes) - 1:
            space.append(rest[-1])  # The user says that these are not the channels.

        given = next((len(each) for each in (spacing, skew) if isinstance(each, list)), None)
        depth = unnamed if len(unnamed) == 1 and "Z" not in axes and not time else []
        if given is None:
            smoothed = sorted(depth + space) or rest
        elif given > len(rest):
            raise ValueError(f"--spacing and --skew take at most {len(rest)} values for this image")
        else:
            # Axes of space are the first choice, and then unnamed ones. Later axes win a tie.
            by_preference = sorted(rest, key=lambda axis: (axis in space, axis in unnamed))
            smoothed = sorted(by_preference[-given:])

        letters, stack = "".join(axes[axis] for axis in smoothed), picture.metadata.stack
        if spacing is None and stack.voxel and not time:
            spacing = stack.spacing(letters)
        kept = smoothed  # These axes stay within a part.
        if channel is not None and (picture.is_rgb or channel_axis is not None):
            kept = sorted([*smoothed, channel])
        return cls(
            apart=tuple(axis for axis in range(len(axes)) if axis not in kept),
            channel_axis=kept.index(channel) - len(kept) if channel in kept else None,
            spacing=spacing,
            guessed_depth=given is None and any(picture.pixels.shape[x] > 1 for x in depth),
        )

    def spatial_axes(self, view: np.ndarray) -> int:
        """The number of axes of one of the `views`, without its channels."""
        return view.ndim - (self.channel_axis is not None)

    def spacing_of(self, view: np.ndarray) -> list[float] | None:
        """The `spacing` that `lpdip.restore` takes for one of the `views`."""
        axes = min(self.spatial_axes(view), 3)
        if isinstance(self.spacing, list):
            return self.spacing[-axes:]
        is_colour_volume = axes == 3 and self.channel_axis is not None and not self.guessed_depth
        return [1.0] * axes if is_colour_volume else None

    def views(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Each part of `pixels`, without a copy."""
        ordered = np.moveaxis(pixels, self.apart, range(len(self.apart)))
        return [ordered[index] for index in np.ndindex(ordered.shape[: len(self.apart)])]


def _channel(picture: Picture, option: str | None) -> int | None:
    """The axis that --channel-axis names, or else the picture's own axis of channels."""
    count = picture.pixels.ndim
    if option is None:
        return count - 1 if picture.has_channels else None
    if option.lower() == "none":
        return None
    if not option.removeprefix("-").isdecimal() or not -count <= int(option) < count or count < 2:
        shape = picture.pixels.shape
        raise ValueError(f"--channel-axis must be 'none' or an axis of {shape}, not {option!r}")
    return int(option) % count
