"""A kernel and its arguments as one record in memory, which any thread can run without Python.

A record is a row of 64-bit words: the address of a small adapter, that of the kernel, the number
of parts, and the arguments as Numba's calling convention flattens them.
"""

import struct
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core.compiler_lock import global_compiler_lock

from lpdip_kernels.contract import Bound
from lpdip_kernels.cpu.runtime.compiler import UnsupportedNumba

ADAPTER, KERNEL, PARTS = range(3)
LEADING_ARGUMENTS = 3  # of a kernel, before its record's: places for result and error, and the part

WORD = ir.IntType(64)
ADAPTER_TYPE = ir.FunctionType(ir.IntType(32), [WORD.as_pointer(), WORD])  # record, part → status

_entries: dict[Any, tuple[int, int, Any]] = {}


class Pointer:
    """An array that its kernel gets as a bare pointer, with no shape and no negative indices."""

    __slots__ = ("address", "array")

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.address = array.ctypes.data


def pointer(array: np.ndarray) -> Any:
    if not array.flags.c_contiguous:
        raise ValueError("kernels take contiguous arrays")
    return Pointer(array)


class Task(Bound):
    """`kernel(part, parts, *arguments)`, compiled and ready to run for any part."""

    def __init__(self, kernel: Any, parts: int, arguments: tuple[Any, ...]) -> None:
        words, kinds = [parts], [kernel]
        _flatten(arguments, words, kinds)
        if (entry := _entries.get(key := tuple(kinds))) is None:
            with global_compiler_lock:
                if key not in _entries:  # replacing another thread's entry would free its code
                    _entries[key] = _entry(kernel, arguments, len(words))
                entry = _entries[key]
        self.parts = parts
        self.needs: list[Any] = [arguments]  # the record holds only addresses
        self.record = np.array([*entry[:2], *words], np.int64)
        self.address = self.record.ctypes.data


def _flatten(values: tuple[Any, ...], words: list[int], kinds: list[Any]) -> None:
    """Append the words of `values`, and `kinds` that stand for Numba's types at far less cost."""
    for value in values:
        kinds.append(kind := type(value))
        if kind is int or kind is bool:
            words.append(value)
        elif kind is Pointer:
            words.append(value.address)
            kinds.append(value.array.dtype)
        elif isinstance(value, tuple):
            kinds.append(len(value))
            _flatten(value, words, kinds)
        elif isinstance(value, np.ndarray):
            # Numba's array: meminfo, parent, nitems, itemsize, data, shape, strides.
            no_owner = (0, 0)  # so threads do not fight over a reference count
            words += [*no_owner, value.size, value.itemsize, value.ctypes.data]
            words += value.shape + value.strides
            kinds += value.dtype, value.ndim, value.flags.num
        elif isinstance(value, float | np.floating | np.integer | np.bool_):
            words += struct.unpack("q", np.asarray(value).tobytes().ljust(8, b"\0"))
        elif value is None:
            words.append(0)
        else:
            raise TypeError(f"kernels take arrays, numbers and tuples of them, not {kind.__name__}")


def _numba_type(value: Any) -> Any:
    if isinstance(value, Pointer):
        return numba.types.CPointer(numba.from_dtype(value.array.dtype))
    if isinstance(value, tuple):
        return numba.types.BaseTuple.from_types(list(map(_numba_type, value)), type(value))
    return numba.typeof(value)


def _entry(kernel: Any, arguments: tuple[Any, ...], words: int) -> tuple[int, int, Any]:
    """The addresses of the adapter and the kernel, and the owner of the adapter's code."""
    signature = (numba.int64, numba.int64, *map(_numba_type, arguments))
    kernel.compile(signature)
    result = kernel.overloads[signature]
    convention = result.target_context.call_conv
    kernel_type = convention.get_function_type(result.signature.return_type, signature)
    if len(kernel_type.args) != LEADING_ARGUMENTS + words:
        raise UnsupportedNumba("calling convention")
    module = _adapter(kernel_type)
    machine = binding.Target.from_default_triple().create_target_machine(opt=0, jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()
    address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
    return engine.get_function_address("adapter"), address, engine


def _adapter(kernel_type: Any) -> Any:
    """A module whose one function calls a record's kernel with the record's words."""
    module = ir.Module()
    module.triple = binding.get_process_triple()
    function = ir.Function(module, ADAPTER_TYPE, "adapter")
    record, part = function.args
    builder = ir.IRBuilder(function.append_basic_block())

    def word(index: int, kind: Any) -> Any:
        return builder.load(builder.bitcast(builder.gep(record, [WORD(index)]), kind.as_pointer()))

    result_and_error = [builder.alloca(kind.pointee) for kind in kernel_type.args[:2]]
    rest = [
        word(index, kind) for index, kind in enumerate(kernel_type.args[LEADING_ARGUMENTS:], PARTS)
    ]
    kernel = word(KERNEL, kernel_type.as_pointer())
    builder.ret(builder.call(kernel, [*result_and_error, part, *rest]))
    return module
