"""Every kernel compiles for every architecture, into registers, without needless float64."""

import re
from pathlib import Path

import numpy as np
import pytest

import lpdip
import lpdip_kernels
from lpdip_kernels.cuda.runtime import compiler
from lpdip_kernels.cuda.runtime.programs import CppProgram, NumbaProgram
from lpdip_kernels.elementwise import noise
from tests.cuda.catalogue import survey
from tests.emulator.cpp import SOURCES, entries
from tests.kernels.test_each_and_reduce import _typed_at_a_prompt

ARCHITECTURES = [75, 80, 90]
SHARES = 8  # of the formulas, so that pytest's workers can divide them


@pytest.fixture(autouse=True)
def _compilers(request):
    if "survey" not in request.node.name:  # the survey itself compiles nothing
        pytest.importorskip("cupy")
        pytest.importorskip("numba_cuda")


def _faults(name, binary, may_use_float64):
    spills = [int(size) for size in re.findall(r"(\d+) bytes spill stores", binary.log)]
    assert spills and binary.cubin.startswith(b"\x7fELF")
    if any(spills):
        yield f"{name} spills {max(spills)} bytes"
    if not may_use_float64 and (found := re.findall(r"\S*\.f64\S*", binary.ptx)):
        yield f"{name} uses float64: {' '.join(sorted(set(found)))}"


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_cpp_kernels(architecture):
    programs = [each for each in survey(architecture)[0] if isinstance(each, CppProgram)]
    faults = []
    # One build holds all of a file's kernels.
    for program in {(each.file, each.macros): each for each in programs}.values():
        binary = compiler.compile_program(program, architecture)
        name = f"{program.file} with {dict(program.macros)}"
        faults += _faults(name, binary, ("FLOAT64", 1) in program.macros)
    assert not faults, "\n".join(faults)


def _formulas():
    return [program for program in survey(75)[0] if isinstance(program, NumbaProgram)]


def _retargeted(ptx, architecture):
    return ptx.replace(".target sm_75", f".target sm_{architecture}")


@pytest.mark.parametrize("share", range(SHARES))
def test_formulas(share):
    """Numba takes twenty times as long as the assembler, so its PTX serves every architecture."""
    programs, faults = _formulas()[share::SHARES], []
    for program in programs:
        ptx = compiler.compile_program(program, 75).ptx
        name = f"{program.body.__name__} of {len(program.kinds)} arguments"
        for architecture in ARCHITECTURES:
            binary = compiler.assemble(_retargeted(ptx, architecture), architecture)
            faults += _faults(f"{name} on sm_{architecture}", binary, _has_float64(program))
        # CuPy launches it, so it must take its arguments as a C kernel would.
        bits = re.findall(rf"\.param [\w. ]*?\.[a-z](\d+) [\w. ]*{compiler.NUMBA_ENTRY}_param", ptx)
        sizes = [8 if kind[-1] == "*" else np.dtype(kind).itemsize for kind in program.kinds]
        assert [int(each) // 8 for each in bits] == [8, *sizes], name
    assert programs
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("architecture", ARCHITECTURES[1:])
def test_an_architecture_changes_only_the_target_of_a_formulas_ptx(architecture):
    assert set(_formulas()) == {p for p in survey(architecture)[0] if isinstance(p, NumbaProgram)}
    (program,) = (each for each in _formulas() if each.body is noise._add_noise)
    oldest, newer = (compiler.compile_program(program, sm).ptx for sm in (75, architecture))
    mangled = re.compile(r"_ZN\w+")  # these names hold a counter
    assert mangled.sub("", _retargeted(oldest, architecture)) == mangled.sub("", newer)


def _has_float64(program):
    return any("float64" in kind for kind in program.kinds)


def test_the_survey_misses_no_cpp_kernel():
    found = {(each.file, each.entry) for each in survey(90)[0] if isinstance(each, CppProgram)}
    assert found == {(name, entry) for name in SOURCES for entry in entries(name)}


def test_the_survey_misses_no_formula():
    """If this fails, make catalogue.py reach the line that it names."""
    files = [f for each in (lpdip, lpdip_kernels) for f in Path(each.__file__).parent.rglob("*.py")]
    places = {
        (file, number)
        for file in files
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1)
        if re.search(r'(?<!\("cpu"\))\.each\(', line) and "cpu" not in file.parts[-3:-1]
    }
    assert sorted(f"{file}:{line}" for file, line in places ^ survey(90)[1]) == []


def test_a_binary_is_compiled_once_and_again_for_another_architecture(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    program = CppProgram("reduce.cu", "reduce", (("FLOAT64", 0),))
    first, other = (compiler.cached_binary(program, sm)[0] for sm in (75, 90))
    assert first != other
    monkeypatch.setattr(compiler, "compile_program", None)
    assert compiler.cached_binary(program, 75) == (first, "reduce")


def test_a_redefined_formula_is_compiled_afresh(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    programs = [NumbaProgram(_typed_at_a_prompt(value), ("float32*",)) for value in (2, 3)]
    first, second = (compiler.cached_binary(program, 75)[0] for program in programs)
    assert first != second
    assert len(list(tmp_path.glob("lpdip/fill-*"))) == 2


def test_numpy_is_left_as_it_was():
    compiler.compile_program(NumbaProgram(_typed_at_a_prompt(2), ("float32*",)), 75)
    assert hasattr(np, "row_stack") == (np.lib.NumpyVersion(np.__version__) < "2.5.0")
