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
        ("item_bytes", ctypes.c_void_p),
        ("arguments", ctypes.c_void_p),
    )

    def __init__(self, call, parameters, backwards):
        if len(call.arguments) != len(parameters):
            raise KernelFault(f"takes {len(parameters)} arguments, not {len(call.arguments)}")
        self.values = [_passed(i, value, *parameters[i]) for i, value in enumerate(call.arguments)]
        addresses = np.array([value.ctypes.data for value in self.values], np.uint64)
        self.tables = (*_spans(call.arguments), addresses)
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


def _spans(arguments):
    """The memory that a launch may touch, with arrays that overlap joined, and its item sizes."""
    joined = []
    for begin, length, item in sorted(
        (a.data.ptr, a.nbytes, a.itemsize) for a in arguments if isinstance(a, DeviceArray)
    ):
        if joined and begin < joined[-1][1]:
            joined[-1][1:] = max(joined[-1][1], begin + length), min(joined[-1][2], item)
        else:
            joined.append([begin, begin + length, item])
    table = np.array(joined, np.uint64).reshape(-1, 3)
    return table[:, :2].copy(), table[:, 2].astype(np.uint32)
