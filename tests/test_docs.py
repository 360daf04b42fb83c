"""Every example in the manual and in the docstrings runs, and what the manual names exists."""

import doctest
import importlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lpdip

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def containing(text, files):
    return [file for file in sorted(files) if text in file.read_text(encoding="utf-8")]


MANUAL = [ROOT / "README.md", ROOT / "bench/README.md", *ROOT.glob("docs/**/*.md")]
TEXT = "\n".join(page.read_text(encoding="utf-8") for page in MANUAL)
PAGES = containing("```python", MANUAL)
MODULES = [
    ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
    for package in (ROOT / "lpdip", ROOT / "kernels/lpdip_kernels")
    for file in containing(">>> ", package.rglob("*.py"))
]


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_pages_blocks_run_in_order(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python")
    for block in blocks:
        lines_above = "\n" * text.count("\n", 0, block.start(1))  # for true line numbers
        exec(compile(lines_above + block[1], page, "exec"), namespace)


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples(name):
    result = doctest.testmod(importlib.import_module(name), extraglobs={"np": np, "lpdip": lpdip})
    assert result.attempted and not result.failed


def test_every_dotted_name_in_the_manual_needs_only_the_one_import():
    names = sorted(set(re.findall(r"(?<![\w/.-])lpdip(?!\.md)(?:\.[A-Za-z_]\w*)+", TEXT)))
    assert "lpdip.training.train" in names
    # The package forgets its parts each time, lest one name's import make another work.
    forget = "[delattr(lpdip, n) for n, v in list(vars(lpdip).items()) if 'lpdip.' in repr(v)[:16]]"
    code = "\n".join(["import lpdip", *(f"{forget}; {name}" for name in names)])
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_file_and_benchmark_that_the_manual_names_exists():
    files = [
        f"/{file.relative_to(ROOT).as_posix()}"
        for folder in ("lpdip", "kernels", "tests", "bench", "docs")
        for file in (ROOT / folder).rglob("*.*")
    ]
    named = re.findall(r"`([\w/]+\.(?:py|cu|cuh))`", TEXT)
    named += [
        f"{name.replace('.', '/')}.py"
        for name in re.findall(r"-m (bench[a-z_.]+\w)\b(?!\.N)", TEXT)
    ]
    assert "bench/pictures.py" in named
    assert not [name for name in named if not any(file.endswith(f"/{name}") for file in files)]


def test_every_name_is_defined_in_the_file_that_the_manual_gives():
    places = re.findall(r"`(\w+)` in `((?:lpdip|kernels)/[\w/]+\.py)`", TEXT)
    assert ("MovingTarget", "lpdip/methods/prior/target.py") in places
    for name, file in places:
        source = (ROOT / file).read_text(encoding="utf-8")
        assert re.search(rf"(def|class) {name}\b|^{name}\b", source, re.MULTILINE), (name, file)


def test_every_benchmark_is_listed():
    listed = re.findall(r"(\w+)(?:\.py)?`", (ROOT / "bench/README.md").read_text(encoding="utf-8"))
    commands = containing("__main__", ROOT.glob("bench/**/*.py"))
    assert commands and {command.stem for command in commands} <= set(listed)


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md", "bench/README.md"])
def test_the_links_that_mkdocs_does_not_see(name):
    page = ROOT / name
    for path, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        assert (page.parent / path).exists(), path
        if anchor:
            text = (page.parent / path).read_text(encoding="utf-8")
            assert f"#-{anchor}\n" in text.lower().replace(" ", "-"), (path, anchor)
