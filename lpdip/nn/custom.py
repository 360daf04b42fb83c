"""Layers that users write with arrays."""

from abc import abstractmethod

from lpdip.nn.combine import stored
from lpdip.nn.layer import Layer
from lpdip.nn.tape import Shape, Tape, Tensor
from lpdip_kernels import Array, Launch
from lpdip_kernels.contract import Operand


class ArrayLayer(Layer):
    """A layer written in NumPy, or on a GPU in CuPy. Subclass it with `forward` and `backward`.

    Both methods get float32 (batch, height, width, channels) arrays on the network's device. The
    arrays are copies, and may be changed. A `Parameter` attribute is trained with the network.

    Examples
    --------
    >>> from lpdip import nn
    >>> class Tanh(ArrayLayer):
    ...     def forward(self, x):
    ...         return np.tanh(x)
    ...     def backward(self, x, gradient):
    ...         return gradient * (1 - np.tanh(x) ** 2)
    >>> network = nn.Network(nn.Sequential(nn.Conv(1, 8), Tanh()), nn.Head(nn.Conv(8, 1)))
    >>> network.backward(network.forward(np.ones((1, 4, 4, 1))))
    """

    @abstractmethod
    def forward(self, x: Array) -> Array:
        """The result for `x`."""

    @abstractmethod
    def backward(self, x: Array, gradient: Array) -> Array:
        """The loss's gradient with respect to `x`, given its `gradient` with respect to the result.

        It must also write each parameter's gradient, as in `self.slope.gradient[...] = ...`. The
        incoming `gradient` is scaled by a power of two, which the network divides out afterwards.
        """

    def output_shape(self, shape: Shape) -> Shape:
        """The result's shape, by default the input's."""
        return shape

    def bind(self, tape: Tape, x: Tensor) -> Tensor:
        x, kernels = stored(tape, x), tape.kernels
        batch, height, width, channels = map(int, self.output_shape(x.shape))
        shape = batch, height, width, channels
        out = Tensor(shape, Operand(tape.buffer(shape)))

        def forward(result: Array, values: Array) -> Launch:
            def launch() -> None:
                with kernels:
                    found = self.forward(_unpadded(values, x.shape))
                    self._store(result, found, shape, "forward")

            return launch

        def backward(result: Array, values: Array, upstream: Array, addend: Array | None) -> Launch:
            def launch() -> None:
                with kernels:
                    found = self.backward(_unpadded(values, x.shape), _unpadded(upstream, shape))
                    self._store(result, found, x.shape, "backward", addend)

            return launch

        tape.forward(forward, out.buffer, x.buffer)
        tape.on_backward(
            lambda: tape.accumulate(x, backward, x.buffer, out.whole_gradient, trains=True)
        )
        return out

    def _store(
        self, out: Array, values: Array, shape: Shape, method: str, addend: Array | None = None
    ) -> None:
        """Check what the user's `method` returned, and copy it to `out`, with zeros as padding."""
        if (found := getattr(values, "shape", None)) != shape:
            name = f"{type(self).__name__}.{method}"
            raise ValueError(f"{name} must return an array of shape {shape}, not {found}")
        out[..., : shape[3]] = values if addend is None else values + addend[..., : shape[3]]
        out[..., shape[3] :] = 0


def _unpadded(activations: Array, shape: Shape) -> Array:
    """A float32 copy, without the channels that only pad the buffer."""
    return activations[..., : shape[3]].astype("float32")
