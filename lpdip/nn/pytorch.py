"""Taking the weights of a PyTorch model, without importing PyTorch."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lpdip import checks
from lpdip.nn.activation import BatchNorm
from lpdip.nn.conv import Conv
from lpdip.nn.layer import Parameter, named_members
from lpdip.nn.network import Network
from lpdip_kernels.contract import VARIANCE_FLOOR

# PyTorch's names for our arrays, in the order that they have within a layer.
ROLES = {
    "weights": "weight",
    "gain": "weight",
    "bias": "bias",
    "running_mean": "running_mean",
    "running_variance": "running_var",
}
LARGEST_USUAL_EPS = 1e-3  # Keras's, which models that were ported from it keep.
EPS_TOLERANCE = 0.01  # The relative change in a channel's scale that an unstated eps may cause.


def load_torch(
    network: Network,
    state: Mapping[str, Any],
    *,
    modules: Sequence[str] | None = None,
    eps: float | Mapping[str, float] | None = None,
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
        their order of definition. If `state` has lost that order, and its names do not show it,
        this is required.
    eps : float or mapping, optional
        The `eps` of the model's normalisations, or each one's by its module's name. A state does
        not record it. PyTorch's default is assumed, but only where it changes a channel's scale
        by less than 1%.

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
    norms = {
        norm.gain if norm.momentum is None else norm.running_variance
        for _, norm in named_members(network.parts, BatchNorm)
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
        if parameter in norms:
            stated = eps.get(key.rpartition(".")[0]) if isinstance(eps, Mapping) else eps
            if _role(key) == "running_var":
                turned = _for_our_eps(turned, stated, key)
            elif stated not in (None, VARIANCE_FLOOR):
                raise ValueError(f"{key!r} has no running statistics, so its eps must be 1e-5")
        weights[name] = turned
    network.set_weights(weights)


def _for_our_eps(variance: np.ndarray, eps: float | None, key: str) -> np.ndarray:
    """The variance that, with our fixed epsilon, normalises as `variance` does with `eps`."""
    if eps is not None:
        return variance.astype(float) + checks.non_negative_number(eps, "eps") - VARIANCE_FLOOR
    least = float(variance.min())
    if (least + LARGEST_USUAL_EPS) / (least + VARIANCE_FLOOR) > (1 + EPS_TOLERANCE) ** 2:
        raise ValueError(
            f"{key!r} is as small as {least:.2g}, so the result depends on the layer's eps, which "
            "a state does not record: pass it, as in eps=1e-5 for PyTorch's default"
        )
    return variance


def _keys(state: Mapping[str, Any], modules: Sequence[str] | None) -> Iterator[str]:
    """The keys of the arrays to take, in the order of ours."""
    found: dict[str, list[str]] = {}
    for key in state:
        if _role(key) != "num_batches_tracked":
            found.setdefault(key.rpartition(".")[0], []).append(key)
    if modules is None:
        modules = list(found) if _is_as_defined(state) else _by_number(list(found))
    rank = {role: place for place, role in enumerate(ROLES.values())}
    for module in modules:
        if module not in found:
            raise ValueError(f"state has no module {module!r}; it has {', '.join(found)}")
        yield from sorted(found[module], key=lambda key: rank.get(_role(key), len(ROLES)))


def _is_as_defined(state: Mapping[str, Any]) -> bool:
    """Whether the keys are in the order that PyTorch gives them.

    safetensors sorts the arrays of each type by name, or gives them in no order at all. PyTorch
    keeps each module's arrays together, and numbered modules in the order of their numbers.
    """
    keys = [key for key in state if _role(key) != "num_batches_tracked"]
    by_type = itertools.groupby(keys, lambda key: getattr(state[key], "dtype", None))
    if all(names == sorted(names) for names in (list(run) for _, run in by_type)):
        return False
    first_seen: dict[tuple[str, ...], int] = {}

    def place(key: str) -> list[int]:
        path = tuple(key.split("."))
        return [
            int(name) if name.isdecimal() else first_seen.setdefault(path[:depth], len(first_seen))
            for depth, name in enumerate(path, 1)
        ]

    return keys == sorted(keys, key=place)


def _by_number(modules: list[str]) -> list[str]:
    """The order of definition of modules whose names differ only in their numbers."""
    if len({re.sub(r"[\d.]", "", module) for module in modules}) > 1:
        raise ValueError(
            "state is sorted by name, or shuffled, so the layers' order is unknown: "
            f"pass `modules` with these in order: {', '.join(modules)}"
        )
    return sorted(modules, key=lambda module: list(map(int, re.findall(r"\d+", module))))


def _role(name: str) -> str:
    return name.rpartition(".")[2]
