"""Device arrays held in host memory, which refuse what CuPy's refuse."""

import functools
import types

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

ALLOCATING = ("empty", "empty_like")
POISON = 0xFF  # the bytes of a fresh array: NaN in every float type


class DeviceArray(NDArrayOperatorsMixin):
    """Like `cupy.ndarray`: it never turns into a NumPy array by itself, nor mixes with one."""

    device = types.SimpleNamespace(id=0)

    def __init__(self, memory):
        self.memory = memory

    @property
    def __cuda_array_interface__(self):
        return self.memory.__array_interface__

    @property
    def data(self):
        return types.SimpleNamespace(ptr=self.memory.ctypes.data)

    def get(self):
        return self.memory.copy()

    def set(self, values):
        if not isinstance(values, np.ndarray) or values.dtype != self.dtype:
            raise TypeError(f"only a NumPy array of {self.dtype} can be set")
        if values.shape != self.shape:
            raise ValueError(f"shapes differ: {values.shape} and {self.shape}")
        self.memory[...] = values

    def item(self):
        return self.memory.item()

    def tolist(self):
        return self.memory.tolist()

    def __array__(self, *_, **__):
        raise TypeError("a device array does not become a NumPy array by itself: use to_host")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return on_device(getattr(ufunc, method))(*inputs, **options)

    def __array_function__(self, function, _, arguments, options):
        if function.__name__ in ALLOCATING:
            return getattr(xp, function.__name__)(*arguments, **options)
        return on_device(function)(*arguments, **options)

    def __getattr__(self, name):
        if name.startswith("_") or name in ("memory", "ctypes"):
            raise AttributeError(name)
        found = getattr(self.memory, name)
        return on_device(found) if callable(found) else _wrapped(found)

    def __getitem__(self, key):
        key = _unwrapped(key, host_too=True)
        found = self.memory[key]
        if isinstance(found, np.generic):  # CuPy gives a view of no dimensions
            found = self.memory[(*np.index_exp[key], ...)]
        return DeviceArray(found)

    def __setitem__(self, key, values):
        if isinstance(values, list | tuple):
            raise ValueError("a device array takes a scalar or a device array, not a sequence")
        self.memory[_unwrapped(key, host_too=True)] = _unwrapped(values)

    def __len__(self):
        return len(self.memory)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __bool__(self):
        return bool(self.memory)

    def __int__(self):
        return int(self.memory)

    def __float__(self):
        return float(self.memory)

    def __format__(self, specification):
        return format(self.memory, specification)

    def __reduce__(self):
        return DeviceArray, (self.memory.copy(),)

    def __repr__(self):
        return f"DeviceArray({self.memory!r})"


def _unwrapped(value, host_too=False):
    if isinstance(value, DeviceArray):
        return value.memory
    if type(value) in (list, tuple):
        return type(value)(_unwrapped(item, host_too) for item in value)
    if isinstance(value, np.ndarray) and not host_too:
        raise TypeError("a NumPy array was used on the device: pass it through asarray first")
    return value


def _wrapped(value):
    if isinstance(value, np.ndarray | np.generic):
        return DeviceArray(np.asarray(value))
    if isinstance(value, list | tuple):
        return getattr(type(value), "_make", type(value))(map(_wrapped, value))
    return value


def on_device(function):
    """A NumPy function that takes and gives device arrays."""

    def call(*arguments, **options):
        options = {name: _unwrapped(value) for name, value in options.items()}
        with np.errstate(all="ignore"):  # a GPU raises no floating-point warnings
            return _wrapped(function(*_unwrapped(arguments), **options))

    return call


def _poisoned(allocate, *arguments, **options):
    array = on_device(allocate)(*arguments, **options)
    array.memory.ravel("K").view(np.uint8)[:] = POISON
    return array


def _uploaded(convert, values, *arguments, **options):
    memory = convert(_unwrapped(values, host_too=True), *arguments, **options)
    if not isinstance(values, DeviceArray):
        memory = memory.astype(memory.dtype.newbyteorder("="), order="K")
    elif memory is values.memory:
        return values
    if memory.dtype.kind not in "biufc":
        raise ValueError(f"a device cannot hold {memory.dtype}")
    return DeviceArray(memory)


class Namespace:
    """Stands in for the module `cupy`, or for one inside it."""

    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        found = getattr(self._module, name)
        if name in ALLOCATING:
            return functools.partial(_poisoned, found)
        if name in ("array", "asarray"):
            return functools.partial(_uploaded, found)
        if isinstance(found, types.ModuleType):
            return Namespace(found)
        return on_device(found) if callable(found) and not isinstance(found, type) else found


class Generator:
    """The distributions that CuPy's has too. It lacks `normal`, `choice` and `permutation`."""

    def __init__(self, seed=None):
        generator = np.random.default_rng(seed)
        for name in ("random", "uniform", "integers", "standard_normal", "poisson"):
            setattr(self, name, on_device(getattr(generator, name)))


xp = Namespace(np)
xp.random = types.SimpleNamespace(default_rng=Generator)
xp.ndarray = DeviceArray
xp.asnumpy = lambda array: array.get() if isinstance(array, DeviceArray) else np.asarray(array)
