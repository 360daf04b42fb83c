"""Every example in the manual and in the docstrings runs."""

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


PAGES = containing("```python", [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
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
    text = "".join(
        page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    )
    names = sorted(set(re.findall(r"(?<![\w/.-])lpdip(?:\.[A-Za-z_]\w*)+", text)))
    assert "lpdip.training.train" in names
    # The package forgets its parts each time, lest one name's import make another work.
    forget = "[delattr(lpdip, n) for n, v in list(vars(lpdip).items()) if 'lpdip.' in repr(v)[:16]]"
    code = "\n".join(["import lpdip", *(f"{forget}; {name}" for name in names)])
    subprocess.run([sys.executable, "-c", code], check=True)
