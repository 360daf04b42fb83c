"""Numba CUDA kernels, compiled for the emulated machine with pointers that it checks."""

import ctypes
import functools
import operator
from pathlib import Path
from types import FunctionType, ModuleType
from unittest import mock

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.ccallback import CFunc
from numba.core.imputils import lower_constant
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_getattr,
    models,
    register_model,
    typeof_impl,
)

import lpdip_kernels.cuda.runtime
from lpdip_kernels.cpu.runtime.compiler import KernelCache
from lpdip_kernels.jit import formula
from tests.emulator.launching import KernelFault, Launch, machine

EACH = Path(lpdip_kernels.cuda.runtime.__file__).with_name("each.py")
BYTE, INT, LONG = (ir.IntType(bits) for bits in (8, 32, 64))


def _call_machine(builder, name, result, *arguments):
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"emulated_{name}")
    return builder.call(function, arguments)


class CheckedPointer(types.CPointer):
    def __init__(self, dtype):
        super().__init__(dtype)
        self.name = f"checked {self.name}"


register_model(CheckedPointer)(models.PointerModel)


def _element(context, builder, signature, arguments, writes):
    pointer, index = (
        arguments[0],
        context.cast(builder, arguments[1], signature.args[1], types.intp),
    )
    item_bytes = LONG(context.get_abi_sizeof(context.get_data_type(signature.args[0].dtype)))
    array = builder.bitcast(pointer, BYTE.as_pointer())
    _call_machine(builder, "index", ir.VoidType(), array, index, item_bytes, INT(int(writes)))
    return builder.gep(pointer, [index])


@lower_builtin(operator.getitem, CheckedPointer, types.Integer)
def _read(context, builder, signature, arguments):
    element = _element(context, builder, signature, arguments, writes=False)
    return context.unpack_value(builder, signature.return_type, element)


@lower_builtin(operator.setitem, CheckedPointer, types.Integer, types.Any)
def _write(context, builder, signature, arguments):
    element = _element(context, builder, signature, arguments, writes=True)
    value = context.cast(builder, arguments[2], signature.args[2], signature.args[0].dtype)
    context.pack_value(builder, signature.args[0].dtype, value, element)


class Register(types.Dummy):
    """`cuda.threadIdx` and its kin, each both a value and the type of that value."""


register_model(Register)(models.OpaqueModel)
typeof_impl.register(Register)(lambda register, _: register)
lower_constant(Register)(lambda context, *_: context.get_dummy_value())


@infer_getattr
class _RegisterAttributes(AttributeTemplate):
    key = Register

    def resolve_x(self, _):
        return types.int32


@lower_getattr(Register, "x")
def _read_register(context, builder, register, _):
    return _call_machine(builder, register.name, INT)


cuda = ModuleType("cuda")
for _name in ("threadIdx", "blockIdx", "blockDim", "gridDim"):
    setattr(cuda, _name, Register(_name))


@functools.cache
def _kernel_maker(source):
    """`kernel_around` of each.py, with the stand-in for `numba.cuda`, which need not exist."""
    names = {"__name__": __name__}
    with mock.patch.object(numba, "cuda", cuda, create=True):
        exec(compile(source, EACH, "exec"), names)
    return names["kernel_around"]


@functools.cache
def _machine():
    binding.load_library_permanently(str(machine()))
    library = ctypes.PyDLL(str(machine()))  # keeps the GIL: there is one machine
    library.emulated_run.restype = ctypes.c_char_p
    return library


def _unpacker(kinds):
    """From the addresses that a launch passes, the count and the tuple of arguments."""
    scalars = [numba.from_dtype(np.dtype(kind.rstrip("*"))) for kind in kinds]
    items = [CheckedPointer(s) if k[-1] == "*" else s for s, k in zip(scalars, kinds, strict=True)]
    result = types.Tuple([types.int64, types.Tuple(items)])

    def generate(context, builder, _, arguments):
        values = []
        for index, kind in enumerate([types.int64, *items]):
            address = builder.load(builder.gep(arguments[0], [LONG(index)]))
            address = builder.bitcast(address, context.get_data_type(kind).as_pointer())
            values.append(context.unpack_value(builder, kind, address))
        rest = context.make_tuple(builder, result[1], values[1:])
        return context.make_tuple(builder, result, [values[0], rest])

    @intrinsic
    def unpack(_, addresses):
        return result(addresses), generate

    return unpack


def _entry(addresses):
    kernel(*unpack(addresses))  # noqa: F821 - each copy of this function has its own


class FormulaKernel:
    """One `NumbaProgram`. `source` is the text of each.py, so that a test can corrupt it."""

    most_threads = 1024
    static_shared_bytes = 0

    def __init__(self, program, source=None):
        self._library = _machine()
        source = source or EACH.read_text(encoding="utf-8")
        kernel = formula(_kernel_maker(source)(program.body))
        names = {"__name__": __name__, "kernel": kernel, "unpack": _unpacker(program.kinds)}
        entry = FunctionType(_entry.__code__, names)
        entry.__name__ = program.body.__name__
        self._compiled = CFunc(entry, ((types.CPointer(types.voidptr),), types.void), {}, {})
        origin = program.body, program.kinds, source, Path(__file__).read_bytes()
        self._compiled._cache = KernelCache(entry, origin)
        self._compiled.compile()
        self._parameters = [_parameter(kind) for kind in ("int64", *program.kinds)]

    def __call__(self, call, backwards):
        launch = Launch(call, self._parameters, backwards)
        kernel = ctypes.c_void_p(self._compiled.address)
        if fault := self._library.emulated_run(ctypes.byref(launch), kernel):
            raise KernelFault(fault.decode())


def _parameter(kind):
    dtype = np.dtype(kind.rstrip("*"))
    if kind[-1] == "*":
        return "p", dtype.itemsize * (dtype.kind == "f")
    return dtype.kind, dtype.itemsize
