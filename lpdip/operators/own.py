"""A user's own operator: any object with `forward(image)` and `adjoint(readings)`.

`lpdip.restore` wraps it by `Own.checked`, so that methods can treat it as any other `Operator`. It
may read any pixel from anywhere, so its image is never cut into tiles.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from lpdip import checks
from lpdip.operators.protocol import Operator, Shape
from lpdip_kernels import Array, Kernels, Launch, export

ADJOINT_TOLERANCE = 1e-3  # Relative. It is far above rounding, and below a mistake at the edges.
TRIALS = 3  # The random pairs on which the adjoint is tested.


@dataclass(frozen=True, eq=False)
class Own(Operator):
    """Calls the user's functions with arrays like their readings, whichever device works.

    Attributes
    ----------
    like : array
        An empty array of the readings' kind and floating type.
    shapes : (Shape, Shape)
        Of the image and of the readings, as the user's functions have them.
    channel_axis : int
        Of that image, if it has three axes.
    factor : float
        Multiplies both functions' results.
    """

    functions: Any
    like: Array
    shapes: tuple[Shape, Shape]
    channel_axis: int = -1
    factor: float = 1.0

    reach = None

    def __post_init__(self) -> None:
        image, readings = self.shapes
        axis = self.channel_axis
        keeps_channels = len(image) == len(readings) == 3 and image[axis] == readings[axis]
        object.__setattr__(self, "colour_axis", axis if keeps_channels else None)

    @classmethod
    def checked(cls, functions: Any, readings: Array, channel_axis: int = -1) -> Own:
        """Raise unless the shapes agree and `adjoint` is the adjoint of `forward`."""
        if isinstance(functions, type) or not all(
            callable(getattr(functions, name, None)) for name in ("forward", "adjoint")
        ):
            raise TypeError(
                "operator must be an object with forward(image) and adjoint(readings), such as "
                f"lpdip.operators.Blur(kernel), not {functions!r}"
            )
        with checks.kernels_beside(readings) as home:
            like = home.xp.empty(0, checks.result_type(readings))
            image = _call(functions, "adjoint", home.xp.ones(readings.shape, like.dtype))
            if image.ndim not in (2, 3):
                raise ValueError(
                    f"operator.adjoint gave the shape {image.shape}, but an image is "
                    "(height, width), with or without an axis of channels"
                )
            own = cls(functions, like, (image.shape, readings.shape), channel_axis)
            own._require_adjoint(home)
        return own

    def _require_adjoint(self, home: Kernels) -> None:
        """Compare `⟨A x, y⟩` with `⟨x, Aᵀ y⟩`, against their typical size for random x and y."""
        rng = np.random.default_rng(0)
        for _ in range(TRIALS):
            x, y = (home.asarray(rng.standard_normal(s), self.like.dtype) for s in self.shapes)
            forward, adjoint = self._checked_call("forward", x), self._checked_call("adjoint", y)
            checks.require_finite(forward, "the result of operator.forward")
            checks.require_finite(adjoint, "the result of operator.adjoint")
            left, right = _inner(forward, y), _inner(adjoint, x)
            if not (size := max(_inner(forward, forward), _inner(adjoint, adjoint)) ** 0.5):
                raise ValueError("operator gives only zeros, so its readings say nothing")
            if abs(left - right) > ADJOINT_TOLERANCE * size:
                raise ValueError(
                    "operator.adjoint is not the adjoint of a linear operator.forward: for random "
                    f"x and y, ⟨forward(x), y⟩ is {left:.6g} but ⟨x, adjoint(y)⟩ is {right:.6g}. "
                    "Check its scale, its flips and its edges"
                )

    def _checked_call(self, name: str, values: Array) -> Array:
        result = _call(self.functions, name, values.copy())  # it may write into its argument
        if result.shape != (wanted := self.shapes[name == "forward"]):
            raise ValueError(
                f"the operator's shapes disagree: its {name} took {values.shape} to "
                f"{result.shape}, not to {wanted}"
            )
        return result

    def as_given(self, image: Array) -> Array:
        """A view of a channels-last image in the user's own layout."""
        is_grey = len(self.shapes[0]) == 2
        return image[..., 0] if is_grey else np.moveaxis(image, -1, self.channel_axis)

    def bind_forward(self, kernels: Kernels, out: Array, image: Array) -> Launch:
        return self._bind("forward", kernels, out, self.as_given(image))

    def bind_adjoint(self, kernels: Kernels, out: Array, readings: Array) -> Launch:
        return self._bind("adjoint", kernels, self.as_given(out), readings)

    def _bind(self, name: str, kernels: Kernels, out: Array, values: Array) -> Launch:
        def launch() -> None:
            given = export(values, self.like, kernels).astype(self.like.dtype, copy=False)
            out[...] = kernels.asarray(self._checked_call(name, given) * self.factor, out.dtype)

        return launch

    def image_shape(self, readings_shape: Shape) -> Shape:
        sides = list(self.shapes[0])
        channels = sides.pop(self.channel_axis) if len(sides) == 3 else 1
        return *sides, channels

    def readings_shape(self, image_shape: Shape) -> Shape:
        return self.shapes[1]

    def flat_responses(self, channels: int) -> np.ndarray:
        """Zeros, since a flat image need not give flat readings."""
        return np.zeros((1 if self.colour_axis is None else channels, channels))

    def normalised(self) -> tuple[Own, float]:
        with checks.kernels_beside(self.like) as home:
            norm = self.norm(home, self.image_shape(self.shapes[1]))
        return dataclasses.replace(self, factor=self.factor / norm), norm


def _call(functions: Any, name: str, values: Array) -> Array:
    try:
        result = getattr(functions, name)(values)
    except (ValueError, IndexError) as error:
        message = f"operator.{name} failed on an array of the shape {values.shape}: {error}"
        raise ValueError(message) from error
    return checks.real_array(result, f"the result of operator.{name}")


def _inner(first: Array, second: Array) -> float:
    return float((first.astype(float) * second).sum())
