"""Device arrays held in host memory, which refuse what CuPy's refuse."""

import contextlib
import contextvars
import functools
import types

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

ALLOCATING = ("empty", "empty_like")
POISON = 0xFF  # the bytes of a fresh array: NaN in every float type
CURRENT = contextvars.ContextVar("the GPU that CuPy works on, in this thread", default=0)

# What CuPy 14.3 was seen to refuse of NumPy's.
ABSENT = ("nanquantile", "insert", "longdouble")
REFUSED_OPTIONS = {
    "where": None,
    "initial": None,
    "casting": "astype",
    "mode": "take",
}  # and by whom
REFUSED_PADDING = "median"
# Beside the ufuncs, these take arrays and scalars, and no lists.
ON_ARRAYS = ("where", "sum", "mean", "min", "max", "prod", "clip")


@contextlib.contextmanager
def selecting(index):
    token = CURRENT.set(index)
    try:
        yield
    finally:
        CURRENT.reset(token)


class DeviceArray(NDArrayOperatorsMixin):
    """Like `cupy.ndarray`: it never turns into a NumPy array by itself, nor mixes with one."""

    def __init__(self, memory, viewed=()):
        """It lies on the current GPU, unless it is a view of one of the arrays `viewed`."""
        self.memory = memory
        bases = [each for each in viewed if np.may_share_memory(each.memory, memory)]
        if not bases and memory.size:
            _require_selected(viewed)
        self.device = bases[0].device if bases else types.SimpleNamespace(id=CURRENT.get())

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
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return on_device(function)(*inputs, **options)

    def __array_function__(self, function, _, arguments, options):
        if function.__name__ in ALLOCATING:
            return getattr(xp, function.__name__)(*arguments, **options)
        return on_device(function)(*arguments, **options)

    def __getattr__(self, name):
        if name.startswith("_") or name in ("memory", "ctypes"):
            raise AttributeError(name)
        found = getattr(self.memory, name)
        return on_device(found, self) if callable(found) else _wrapped(found, [self])

    def __getitem__(self, key):
        key = _unwrapped(key, host_too=True)
        found = self.memory[key]
        if isinstance(found, np.generic):  # CuPy gives a view of no dimensions
            found = self.memory[(*np.index_exp[key], ...)]
        return DeviceArray(found, [self])

    def __setitem__(self, key, values):
        if isinstance(values, list | tuple):
            raise ValueError("a device array takes a scalar or a device array, not a sequence")
        _require_selected(_arrays_in([self, values]))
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


def _arrays_in(value):
    if isinstance(value, list | tuple):
        return [array for item in value for array in _arrays_in(item)]
    return [value] if isinstance(value, DeviceArray) else []


def _require_selected(arrays):
    """As between cards without peer access."""
    for array in arrays:
        if array.size and array.device.id != CURRENT.get():
            raise ValueError(f"an array on GPU {array.device.id} is used on GPU {CURRENT.get()}")


def _wrapped(value, sources=()):
    if isinstance(value, np.ndarray | np.generic):
        return DeviceArray(np.asarray(value), sources)
    if isinstance(value, list | tuple):
        return getattr(type(value), "_make", type(value))(_wrapped(x, sources) for x in value)
    return value


def _require_cupys(function, arguments, options):
    name, is_ufunc = getattr(function, "__name__", ""), isinstance(function, np.ufunc)
    if name in ABSENT:
        raise TypeError(f"CuPy has no {name}")
    for option in options.keys() & REFUSED_OPTIONS:
        if REFUSED_OPTIONS[option] in (None, name) and name != "copyto":
            raise TypeError(f"CuPy's {name} does not take {option}")
    if name == "pad" and REFUSED_PADDING in (*arguments[2:], options.get("mode")):
        raise ValueError(f"CuPy does not pad by the {REFUSED_PADDING}")
    if (is_ufunc or name in ON_ARRAYS) and any(isinstance(each, list) for each in arguments):
        raise TypeError(f"CuPy's {name} takes no list")


def on_device(function, owner=None):
    """A NumPy function, or a method of the array `owner`, that takes and gives device arrays."""

    def call(*arguments, **options):
        _require_cupys(function, arguments, options)
        sources = _arrays_in([owner, *arguments, *options.values()])
        if isinstance(function, np.ufunc):
            _require_selected(sources)
        options = {name: _unwrapped(value) for name, value in options.items()}
        with np.errstate(all="ignore"):  # a GPU raises no floating-point warnings
            return _wrapped(function(*_unwrapped(arguments), **options), sources)

    return call


def _poisoned(allocate, *arguments, **options):
    array = on_device(allocate)(*arguments, **options)
    array.memory.ravel("K").view(np.uint8)[:] = POISON
    return array


def _uploaded(convert, values, *arguments, **options):
    memory = convert(_unwrapped(values, host_too=True), *arguments, **options)
    if not isinstance(values, DeviceArray):
        memory = memory.astype(memory.dtype.newbyteorder("="), order="K")
    elif values.device.id != CURRENT.get():
        memory = memory.copy()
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
        if name in ABSENT:
            raise AttributeError(f"CuPy has no {name}")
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
