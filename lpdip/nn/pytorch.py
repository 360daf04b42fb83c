"""Taking the weights of a PyTorch model, without importing PyTorch."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lpdip.nn.conv import Conv
from lpdip.nn.layer import Parameter, named_members
from lpdip.nn.network import Network

# PyTorch's names for our arrays, in the order that they have within a layer.
ROLES = {
    "weights": "weight",
    "gain": "weight",
    "bias": "bias",
    "running_mean": "running_mean",
    "running_variance": "running_var",
}


def load_torch(
    network: Network, state: Mapping[str, Any], *, modules: Sequence[str] | None = None
) -> None:
    """Give `network` the weights of a PyTorch model that has the same layers in the same order.

    Parameters
    ----------
    network : Network
        A `Conv2d`'s bias goes to a `Bias` after its `Conv`, or to the `Head`. A `BatchNorm2d`'s
        running statistics need a `BatchNorm` with a `momentum`.
    state : mapping of tensors or arrays
        `model.state_dict()` on the CPU, or what `numpy.load` or safetensors read.
    modules : sequence of str, optional
        The names of the modules to take, in the order of the network's layers. By default all, in
        the order of `state`.

    Examples
    --------
    >>> from lpdip import nn
    >>> network = nn.Network(nn.Sequential(), nn.Head(nn.Conv(1, 2, size=1)))
    >>> load_torch(network, {"0.weight": np.ones((2, 1, 1, 1)), "0.bias": np.array([0.0, 5.0])})
    >>> network.forward(np.ones((1, 1, 1, 1))).tolist()
    [[[[1.0, 6.0]]]]
    """
    if not isinstance(state, Mapping):
        raise TypeError(
            f"state must map names to arrays, as model.state_dict() does, not be a "
            f"{type(state).__name__}; lpdip does not open PyTorch's files, which are pickles"
        )
    # PyTorch has (outputs, inputs, size, size), and swaps the first two in a transposed layer.
    axes = {
        conv.weights: (2, 3, 0, 1) if conv.window.resample == "transposed" else (2, 3, 1, 0)
        for _, conv in named_members(network.parts, Conv)
    }
    ours, weights = named_members(network.parts, Parameter), {}
    for member, key in itertools.zip_longest(ours, _keys(state, modules)):
        if member is None:
            raise ValueError(f"the network has no place left for {key!r}")
        name, parameter = member
        if key is None:
            raise ValueError(f"state has nothing left for the network's {name!r}")
        values = np.asarray(state[key])
        turned = (
            values.transpose(axes[parameter]) if parameter in axes and values.ndim == 4 else values
        )
        if ROLES.get(_role(name), _role(key)) != _role(key) or turned.shape != parameter.shape:
            raise ValueError(
                f"{key!r} of shape {values.shape} does not fit the network's next array, {name!r} "
                f"of shape {parameter.shape}. A bias needs a Bias, and statistics a momentum"
            )
        weights[name] = turned
    network.set_weights(weights)


def _keys(state: Mapping[str, Any], modules: Sequence[str] | None) -> Iterator[str]:
    """The keys of the arrays to take, in the order of ours."""
    found: dict[str, list[str]] = {}
    for key in state:
        if _role(key) != "num_batches_tracked":
            found.setdefault(key.rpartition(".")[0], []).append(key)
    if modules is None:
        modules = _by_number(list(found)) if list(state) == sorted(state) else list(found)
    rank = {role: place for place, role in enumerate(ROLES.values())}
    for module in modules:
        if module not in found:
            raise ValueError(f"state has no module {module!r}; it has {', '.join(found)}")
        yield from sorted(found[module], key=lambda key: rank.get(_role(key), len(ROLES)))


def _by_number(modules: list[str]) -> list[str]:
    """Modules that were sorted as text, as safetensors does, in their order of definition."""
    if len({re.sub(r"[\d.]", "", module) for module in modules}) > 1:
        raise ValueError(
            "state is sorted by name, which may not be the layers' order: "
            f"pass `modules` with these in order: {', '.join(modules)}"
        )
    return sorted(modules, key=lambda module: list(map(int, re.findall(r"\d+", module))))


def _role(name: str) -> str:
    return name.rpartition(".")[2]
