"""Compiling both kinds of program to machine code. None of this needs a driver."""

import functools
import hashlib
import re
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from lpdip_kernels import cache
from lpdip_kernels.cuda.runtime.numba_cuda import compiling_for
from lpdip_kernels.cuda.runtime.programs import CppProgram, NumbaProgram, Program
from lpdip_kernels.fingerprint import fingerprint

# Each C++ file by its name, which is all that an #include gives.
SOURCES = {file.name: file for file in sorted(Path(__file__).parents[1].rglob("*.cu*"))}
NUMBA_ENTRY = "formula"


class Binary(NamedTuple):
    cubin: bytes
    ptx: str
    log: str  # the assembler's count of registers and spills


def compile_program(program: Program, architecture: int) -> Binary:
    if isinstance(program, CppProgram):
        return assemble(_cpp_to_ptx(program, architecture), architecture)
    return assemble(_numba_to_ptx(program, architecture), architecture)


def cached_binary(program: Program, architecture: int) -> tuple[bytes, str]:
    """The program's machine code, and the name of its kernel."""
    if isinstance(program, CppProgram):
        name = entry = program.entry
        digest = fingerprint(repr(program), architecture, _toolchain())
    else:
        name, entry = program.body.__name__, NUMBA_ENTRY
        digest = fingerprint(program.body, program.kinds, architecture, _toolchain())
    key = cache.key_of(name, digest)
    if not digest or (cubin := cache.load(key)) is None:
        cubin = compile_program(program, architecture).cubin
        if digest:
            cache.save(key, cubin)
    return cubin, entry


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
    options = [f"-arch=compute_{architecture}{suffix}", "-std=c++17"]
    options += [f"-D{name}={value}" for name, value in program.macros]
    # NVRTC gets the headers' text, since on Windows it cannot open a path that is not ASCII.
    texts = {name: file.read_text(encoding="utf-8") for name, file in SOURCES.items()}
    headers = [text.encode() for text in texts.values()], [name.encode() for name in texts]
    handle = nvrtc.createProgram(texts[program.file], program.file, *headers)
    try:
        nvrtc.compileProgram(handle, options)
        return nvrtc.getPTX(handle).decode()
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"{program} does not compile: {nvrtc.getProgramLog(handle)}") from error
    finally:
        nvrtc.destroyProgram(handle)


def _numba_to_ptx(program: NumbaProgram, architecture: int) -> str:
    from numba import cuda, types

    from lpdip_kernels.cuda.runtime.each import kernel_around

    kinds = [
        types.CPointer(getattr(types, kind[:-1])) if kind[-1] == "*" else getattr(types, kind)
        for kind in program.kinds
    ]
    signature = types.void(types.int64, types.Tuple(kinds))
    capability = divmod(architecture, 10)
    with compiling_for(capability):
        ptx, _ = cuda.compile_ptx(kernel_around(program.body), signature, cc=capability)
    return ptx.replace(re.findall(r"\.entry (\w+)", ptx)[0], NUMBA_ENTRY)


@functools.cache
def _toolchain() -> tuple[object, ...]:
    """What makes machine code of a program, and the C++ that it may include."""
    from cupy.cuda import nvrtc

    files = [Path(__file__), Path(__file__).with_name("each.py"), *SOURCES.values()]
    sources = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return nvrtc.getVersion(), version("numba-cuda"), sources
