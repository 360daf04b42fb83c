"""CUDA C++ kernels, built by g++ for the emulated machine."""

import ctypes
import re
import subprocess

from lpdip_kernels.cuda.runtime.compiler import SOURCES
from tests.emulator.launching import HERE, KernelFault, Launch, build, machine

INCLUDE = re.compile(r'#include "(.+)"')
CHECKS = ["-fsanitize=thread,alignment,bounds,integer-divide-by-zero", "-fno-sanitize-recover=all"]
CHECKS += ["--param=tsan-instrument-func-entry-exit=0", "-gdwarf-4", "-g1"]


def read_source(name):
    """A file of the CUDA back end. The emulator has its own `primitives.cuh`."""
    return (HERE / name if name == "primitives.cuh" else SOURCES[name]).read_text(encoding="utf-8")


def entries(name):
    """The kernels of a file."""
    return re.findall(
        r"__global__ void\s+(?:__launch_bounds__\(.*\)\s+)?(\w+)\(", read_source(name)
    )


def flattened(name, read, seen):
    """A file with all that it includes, keeping the line numbers."""
    if name in seen:
        return ""
    seen.add(name)
    lines = [f'#line 1 "{name}"']
    for number, line in enumerate(read(name).splitlines(), 1):
        if included := INCLUDE.match(line):
            lines += [flattened(included[1], read, seen), f'#line {number + 1} "{name}"']
        else:
            lines.append(line.replace("#pragma once", ""))
    return "\n".join(lines) + "\n"


class CppKernel:
    """One `CppProgram`. `read` gives the text of a file, so that a test can corrupt it."""

    def __init__(self, program, architecture, read=read_source, machine_flags=()):
        self.files = set()
        macros = {**dict(program.macros), "__CUDA_ARCH__": 10 * architecture}
        source = "".join(f"#define {name} {int(value)}\n" for name, value in macros.items())
        source = f'#include "dialect.h"\n{source}{flattened(program.file, read, self.files)}'
        bounds = re.search(rf"__launch_bounds__\((.+?)(, .+)?\)\s+{program.entry}\(", source)
        source += f"#define MOST_THREADS_OF_ENTRY {bounds[1] if bounds else 1024}\n"
        source += f'#define ENTRY {program.entry}\n#include "entry.h"\n'
        linked = [machine(*machine_flags), "-nostdlib", "-lm", "-lc", "-lgcc"]
        self._path = build(program.entry, source, ["-O1", *CHECKS], linked)
        self.library = ctypes.PyDLL(str(self._path))  # keeps the GIL: there is one machine
        self.library.emulated_launch.restype = ctypes.c_char_p
        self.library.emulated_parameters.restype = ctypes.POINTER(ctypes.c_int * 2)
        self.static_shared_bytes = self.library.emulated_static_shared_bytes()
        self.most_threads = self.library.emulated_most_threads()
        self._parameters = []
        for kind, size in self.library.emulated_parameters():
            if not kind:
                break
            self._parameters.append((chr(kind), size))

    def __call__(self, call, backwards):
        launch, where = Launch(call, self._parameters, backwards), ctypes.c_ulong()
        if fault := self.library.emulated_launch(ctypes.byref(launch), ctypes.byref(where)):
            command = ["addr2line", "--inlines", "--basenames", "-e", self._path, hex(where.value)]
            lines = re.findall(r"\S+:\d+", subprocess.check_output(command, text=True))
            raise KernelFault(f"{fault.decode()}, at {' from '.join(lines)}")
