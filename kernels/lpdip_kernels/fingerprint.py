"""A digest of all that a kernel is compiled from, so that no cache serves stale code.

It follows the bytecode and the constants that the kernel reaches through its globals and closures,
in any package. Paths, dates, comments, docstrings and the rest of a file play no part.
"""

import enum
import functools
import hashlib
import sys
import weakref
from collections.abc import Iterator
from opcode import opmap
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np

# Their versions stand for their code.
LIBRARIES = {"numba", "numba_cuda", "llvmlite", "numpy", *sys.stdlib_module_names}

# They register overloads, which kernels use without naming them.
REGISTERING_FILES = ["primitives.py", "cpu/runtime/operators.py"]

_first_seen: weakref.WeakKeyDictionary[FunctionType, str] = weakref.WeakKeyDictionary()


class _Untraceable(Exception):
    """Something that a kernel uses cannot be recognised in another process."""


def fingerprint(*values: Any) -> str | None:
    """A digest of some functions and constants, or None if code made from them must not be kept."""
    try:
        text = _CodeWalk().describe(values)
    except _Untraceable:
        return None
    return hashlib.sha256((_toolchain() + text).encode()).hexdigest()[:24]


class _CodeWalk:
    def __init__(self) -> None:
        self._met: dict[FunctionType, int] = {}
        self._waiting: list[FunctionType] = []
        self._calls: list[int] = []  # which function each mention meant, as names can repeat

    def describe(self, values: tuple[Any, ...]) -> str:
        texts = [self._value(values)]
        for function in self._waiting:  # which grows meanwhile
            texts.append(text := self._function(function))
            # Numba freezes a function's globals when it first compiles it, so once they have
            # changed there is no telling which values the machine code holds.
            if _first_seen.setdefault(function, text) != text:
                raise _Untraceable
        return repr((texts, self._calls))

    def _function(self, function: FunctionType) -> str:
        options = getattr(function, "jit_options", None)
        if options is None and not _is_ours(function):
            raise _Untraceable  # not a formula, so the code that Numba runs for it is elsewhere
        codes = list(_with_inner_code(function.__code__))
        attributes = sorted({name for code in codes for name in code.co_names})
        names = {name for code in codes for name in _globals_read(code)}
        used = [function.__globals__.get(name) for name in sorted(names)]
        used += [cell.cell_contents for cell in function.__closure__ or ()]
        used += [function.__defaults__, function.__kwdefaults__, options]
        return repr(
            [self._code(code, function.__doc__) for code in codes]
            + [self._member(value, attributes) for value in used]
        )

    def _code(self, code: CodeType, docstring: str | None) -> str:
        constants = [c for c in code.co_consts if not isinstance(c, CodeType)]
        if docstring is not None and constants[:1] == [docstring]:
            constants[0] = None  # as if it had none
        names = code.co_argcount, code.co_names, code.co_varnames, code.co_freevars
        return repr((code.co_code, code.co_exceptiontable, names, self._value(constants)))

    def _member(self, value: Any, attributes: list[str], path: tuple[Any, ...] = ()) -> str:
        """`value`, or if it is a module, as many of `attributes` as it has."""
        if not isinstance(value, ModuleType):
            return self._value(value)
        if _in_library(value.__name__) or value in path:
            return value.__name__
        found = [name for name in attributes if name in vars(value)]
        return repr([(n, self._member(vars(value)[n], attributes, (*path, value))) for n in found])

    def _value(self, value: Any) -> str:
        kind = type(value)
        if value is None or kind in (bool, int, float, complex, str, bytes):
            return repr(value)
        if isinstance(value, np.ndarray | np.generic):
            return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
        if isinstance(value, tuple | list):
            return f"{self._value(kind)}({','.join(map(self._value, value))})"
        if isinstance(value, set | frozenset):
            return repr(sorted(map(self._value, value)))
        if isinstance(value, dict):
            return self._value(list(value.items()))
        if isinstance(value, enum.Enum):
            return self._value((kind, value.name, value.value))
        if isinstance(value, type | FunctionType):
            return self._definition(value)
        if hasattr(value, "__wrapped__") and not _in_library(value.__module__):
            return self._value(value.__wrapped__)  # of an intrinsic, or another kernel
        if _in_library(kind.__module__) and " at 0x" not in repr(value):
            return repr(value)
        raise _Untraceable

    def _definition(self, value: Any) -> str:
        own_name = value.__name__ if isinstance(value, type) else value.__code__.co_name
        name = f"{value.__module__}.{own_name}"
        # A user's file may have the name of a standard module.
        if _in_library(value.__module__) and not hasattr(value, "jit_options"):
            return name
        if isinstance(value, FunctionType):
            if value not in self._met:
                self._met[value] = len(self._met)
                self._waiting.append(value)
            self._calls.append(self._met[value])
            return name
        if issubclass(value, tuple):
            return name + self._value(
                [getattr(value, a, ()) for a in ("_fields", "_field_defaults")]
            )
        if issubclass(value, enum.Enum):
            return name + self._value([(member.name, member.value) for member in value])
        if issubclass(value, numba.types.Type) and _is_ours(value):
            return name  # its model is in one of `REGISTERING_FILES`
        raise _Untraceable


def _is_ours(definition: Any) -> bool:
    return (definition.__module__ or "").startswith("lpdip_kernels.")


def _in_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in LIBRARIES


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)


@functools.cache
def _globals_read(code: CodeType) -> set[str]:
    """The names that are not mere attributes. `dis` would take longer than loading the kernel."""
    if len(code.co_names) > 128:  # their numbers no longer fit an instruction's one byte
        return set(code.co_names)
    instructions = zip(code.co_code[::2], code.co_code[1::2], strict=True)
    return {code.co_names[n >> 1] for op, n in instructions if op == opmap["LOAD_GLOBAL"]}


@functools.cache
def _toolchain() -> str:
    sources = [Path(__file__).parent.joinpath(name).read_bytes() for name in REGISTERING_FILES]
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    settings = int(numba.config.OPT), numba.config.BOUNDSCHECK
    return repr((versions, settings, hashlib.sha256(b"".join(sources)).hexdigest()))
