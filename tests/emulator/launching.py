"""Building the emulated machine, and passing a launch's arguments to it."""

import ctypes
import functools
import hashlib
import os
import platform
import subprocess
from pathlib import Path

import numpy as np

from tests.emulator.arrays import DeviceArray

HERE = Path(__file__).parent
BUILDS = HERE / "__pycache__" / "builds"

FLAGS = ["-std=c++17", "-fPIC", "-fno-plt", "-fno-strict-aliasing", "-fno-math-errno"]
FLAGS += ["-fno-exceptions", "-fvisibility=hidden", "-pipe", f"-I{HERE}"]
FLAGS += ["-march=native", "-fcf-protection=none"] if platform.machine() == "x86_64" else []


class KernelFault(Exception):
    """A launch that a GPU would refuse, or whose result would be undefined there."""


@functools.cache
def _headers_digest():
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(HERE.glob("*.h"))))


def build(name, source, flags, link_flags=()):
    """The path of a shared library made from C++, which is kept for later runs."""
    digest = _headers_digest().copy()
    digest.update(repr((source, FLAGS, flags, link_flags, platform.node())).encode())
    library = BUILDS / f"{name}-{digest.hexdigest()[:16]}.so"
    if not library.exists():
        BUILDS.mkdir(parents=True, exist_ok=True)
        draft, part = (library.with_suffix(f".{os.getpid()}.{end}") for end in ("tmp", "o"))
        # Linking apart keeps the sanitizers' own libraries out.
        for command in (
            ["g++", *FLAGS, *flags, "-xc++", "-c", "-", "-o", part],
            ["g++", "-shared", part, *link_flags, "-o", draft],
        ):
            done = subprocess.run(command, input=source, text=True, capture_output=True)
            if done.returncode:
                raise RuntimeError(f"g++ cannot build {name}:\n{done.stderr[:4000]}")
        part.unlink()
        draft.replace(library)
    return library


@functools.cache
def machine(*flags):
    return build("machine", (HERE / "machine.cpp").read_text(), ["-O2", *flags])


class Launch(ctypes.Structure):
    """A `Call` as machine.h declares it.

    Each of `parameters` is a NumPy kind and a size, or "p" and the size of the floats that a
    pointer is to, or else 0.
    """

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("threads", ctypes.c_uint),
        ("shared_bytes", ctypes.c_uint),
        ("backwards", ctypes.c_uint),
        ("array_count", ctypes.c_uint),
        ("arrays", ctypes.c_void_p),
        ("arguments", ctypes.c_void_p),
    )

    def __init__(self, call, parameters, backwards):
        if len(call.arguments) != len(parameters):
            raise KernelFault(f"takes {len(parameters)} arguments, not {len(call.arguments)}")
        self.values = [_passed(i, value, *parameters[i]) for i, value in enumerate(call.arguments)]
        addresses = np.array([value.ctypes.data for value in self.values], np.uint64)
        self.tables = (_arrays(call), addresses)
        shape = ((*call.grid, 1, 1)[:3], call.threads, call.shared_bytes)
        pointers = (table.ctypes.data for table in self.tables)
        super().__init__(*shape, backwards, len(self.tables[0]), *pointers)


def _passed(index, value, kind, size):
    """The bytes of an argument, as CuPy would pass them, if they suit the parameter."""
    if isinstance(value, DeviceArray):
        fits = kind == "p" and (not size or value.dtype == f"f{size}")
        passed = np.uint64(value.data.ptr)
    elif kind == "p":
        fits, passed = isinstance(value, np.uint64) and value == 0, value
    else:
        fits, passed = (value.dtype.kind, value.dtype.itemsize) == (kind, size), value
    if not fits:
        wanted = f"{kind}{size}" if kind != "p" else f"f{size}*" if size else "a pointer"
        given = f"{value.dtype.kind}{value.dtype.itemsize}{'*' * isinstance(value, DeviceArray)}"
        raise KernelFault(f"argument {index} must be {wanted}, not {given}")
    return np.array([passed])


def _arrays(call):
    """The memory that a launch may touch, as `Array`s. Those that overlap are joined."""
    outputs = len(call.arguments) if call.outputs is None else call.outputs
    joined = []
    for begin, end, item_bytes, writable in sorted(
        (array.data.ptr, array.data.ptr + array.nbytes, array.itemsize, index < outputs)
        for index, array in enumerate(call.arguments)
        if isinstance(array, DeviceArray)
    ):
        if joined and begin < joined[-1][1]:
            begin, *last = joined.pop()
            end, item_bytes, writable = (
                max(end, last[0]),
                min(item_bytes, last[1]),
                writable | last[2],
            )
        joined.append((begin, end, item_bytes, writable))
    return np.array(joined, np.uint64)
