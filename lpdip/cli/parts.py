"""Dividing a picture into the planes or volumes that are denoised, each on its own."""

from dataclasses import dataclass

import numpy as np

from lpdip.io import Picture
from lpdip.io.stacks import SPACE, UNLABELLED

Numbers = float | list[float] | None


@dataclass(frozen=True)
class Parts:
    """Only space is smoothed: never wells, time points or channels, unless the user asks."""

    apart: tuple[int, ...]  # the axes that number the parts
    channel_axis: int | None  # within a part
    spacing: Numbers
    guessed_depth: bool  # whether an axis that the file does not name was taken for space

    @classmethod
    def of(
        cls,
        picture: Picture,
        channel_axis: str | None,
        spacing: Numbers,
        skew: Numbers,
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
            space.append(rest[-1])  # the user says that these are not the channels

        given = next((len(each) for each in (spacing, skew) if isinstance(each, list)), None)
        depth = unnamed if len(unnamed) == 1 and "Z" not in axes and not time else []
        if given is None:
            smoothed = sorted(depth + space) or rest
        elif given > len(rest):
            raise ValueError(f"--spacing and --skew take at most {len(rest)} values for this image")
        else:
            smoothed = sorted(sorted(rest, key=lambda x: (x in space, x in unnamed))[-given:])

        letters, stack = "".join(axes[axis] for axis in smoothed), picture.metadata.stack
        if spacing is None and stack.voxel and not time:
            spacing = stack.spacing(letters)
        together = channel is not None and (picture.is_rgb or channel_axis is not None)
        kept = sorted([*smoothed, channel]) if together and channel is not None else smoothed
        return cls(
            apart=tuple(axis for axis in range(len(axes)) if axis not in kept),
            channel_axis=kept.index(channel) - len(kept) if channel in kept else None,
            spacing=spacing,
            guessed_depth=given is None and any(picture.pixels.shape[x] > 1 for x in depth),
        )

    def spacing_of(self, view: np.ndarray) -> list[float] | None:
        """As `lpdip.denoise` and `lpdip.restore` take it, for one of the `views`."""
        axes = min(view.ndim - (self.channel_axis is not None), 3)
        if isinstance(self.spacing, list):
            return self.spacing[-axes:]
        is_colour_volume = axes == 3 and self.channel_axis is not None and not self.guessed_depth
        return [1.0] * axes if is_colour_volume else None

    def views(self, pixels: np.ndarray) -> list[np.ndarray]:
        ordered = np.moveaxis(pixels, self.apart, range(len(self.apart)))
        return [ordered[index] for index in np.ndindex(ordered.shape[: len(self.apart)])]


def _channel(picture: Picture, option: str | None) -> int | None:
    count = picture.pixels.ndim
    if option is None:
        return count - 1 if picture.has_channels else None
    if option.lower() == "none":
        return None
    if not option.removeprefix("-").isdecimal() or not -count <= int(option) < count or count < 2:
        shape = picture.pixels.shape
        raise ValueError(f"--channel-axis must be 'none' or an axis of {shape}, not {option!r}")
    return int(option) % count
