"""Compiling both kinds of program to machine code. None of this needs a driver."""

import atexit
import functools
import hashlib
import os
import re
import shutil
import tempfile
import threading
import uuid
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from lpdip_kernels.cuda.programs import CppProgram, NumbaProgram, Program
from lpdip_kernels.sources import fingerprint, has_file

FOLDER = Path(__file__).parent
NUMBA_ENTRY = "formula"

_numba_lock = threading.Lock()


class Binary(NamedTuple):
    cubin: bytes
    ptx: str
    log: str  # the assembler's count of registers and spills


def compile_program(program: Program, architecture: int) -> Binary:
    if isinstance(program, CppProgram):
        return assemble(_cpp_to_ptx(program, architecture), architecture)
    return assemble(_numba_to_ptx(program, architecture), architecture)


def cached_binary(program: Program, architecture: int) -> tuple[Path, str]:
    """A file with the program's machine code, and the name of its kernel."""
    folder = _cache_folder()
    if isinstance(program, CppProgram):
        name = entry = program.entry
        origin: object = program, _cpp_digest()
    else:
        name, entry = program.body.__name__, NUMBA_ENTRY
        captured = [cell.cell_contents for cell in program.body.__closure__ or ()]
        origin = program.kinds, captured, fingerprint(program.body.__code__.co_filename)
        if not has_file(program.body):
            folder, origin = _temporary_folder(), uuid.uuid4()
    key = repr((origin, architecture, _toolchain()))
    path = folder / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:20]}.cubin"
    if not path.exists():
        cubin = compile_program(program, architecture).cubin
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            partial.write(cubin)
        os.replace(partial.name, path)
    return path, entry


def assemble(ptx: str, architecture: int) -> Binary:
    """Machine code made here rather than by the driver, which may be older than the toolkit."""
    from cuda.bindings import nvjitlink

    suffix = "a" if f".target sm_{architecture}a" in ptx else ""
    options = [f"-arch=sm_{architecture}{suffix}", "-verbose", "-no-cache"]
    linker = nvjitlink.create(len(options), options)
    try:
        text = ptx.encode()
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), "kernel")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        log = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_info_log(linker, log)
    finally:
        nvjitlink.destroy(linker)
    return Binary(bytes(cubin), ptx, log.decode().rstrip("\0"))


def _cpp_to_ptx(program: CppProgram, architecture: int) -> str:
    from cupy.cuda import nvrtc

    suffix = "a" if architecture == 90 else ""  # for Hopper's own matrix instructions
    options = [f"-arch=compute_{architecture}{suffix}", "-std=c++17", f"-I{FOLDER}"]
    options += [f"-D{name}={value}" for name, value in program.macros]
    source = (FOLDER / program.file).read_text(encoding="utf-8")
    handle = nvrtc.createProgram(source, program.file, [], [])
    try:
        nvrtc.compileProgram(handle, options)
        return nvrtc.getPTX(handle).decode()
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"{program} does not compile: {nvrtc.getProgramLog(handle)}") from error
    finally:
        nvrtc.destroyProgram(handle)


def _numba_to_ptx(program: NumbaProgram, architecture: int) -> str:
    vars(np).setdefault("row_stack", np.vstack)  # numba-cuda needs it, and NumPy 2.5 dropped it
    from numba import cuda, types
    from numba.cuda import dispatcher

    from lpdip_kernels.cuda.each import kernel_around

    kinds = [
        types.CPointer(getattr(types, kind[:-1])) if kind[-1] == "*" else getattr(types, kind)
        for kind in program.kinds
    ]
    signature = types.void(types.int64, types.Tuple(kinds))
    target = SimpleNamespace(compute_capability=divmod(architecture, 10))
    with _numba_lock:
        # Numba would compile the formula's helpers for whichever GPU is current, or fail.
        current_device, dispatcher.get_current_device = (
            dispatcher.get_current_device,
            lambda: target,
        )
        try:
            kernel = kernel_around(program.body)
            ptx, _ = cuda.compile_ptx(kernel, signature, cc=target.compute_capability)
        finally:
            dispatcher.get_current_device = current_device
    return ptx.replace(re.findall(r"\.entry (\w+)", ptx)[0], NUMBA_ENTRY)


@functools.cache
def _cpp_digest() -> str:
    return hashlib.sha256(
        b"".join(f.read_bytes() for f in sorted(FOLDER.glob("*.cu*")))
    ).hexdigest()


@functools.cache
def _toolchain() -> tuple[object, ...]:
    from cupy.cuda import nvrtc

    ours = fingerprint(__file__), fingerprint(str(FOLDER / "each.py"))
    return nvrtc.getVersion(), version("numba-cuda"), ours


@functools.cache
def _cache_folder() -> Path:
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lpdip"
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):  # a cluster node may have no home to write to
        return _temporary_folder()
    return folder


@functools.cache
def _temporary_folder() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="lpdip-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
