"""The emulator lends NumPy's functions, so this checks that CuPy has those that are used."""

import ast
import functools
import inspect
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def _uses():
    """The place, the dotted name, and the call if there is one, of each `xp.name`."""
    for file in sorted([*ROOT.glob("lpdip/**/*.py"), *ROOT.glob("kernels/**/*.py")]):
        nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
        calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
        for node in nodes:
            names = ast.unparse(node).split(".") if isinstance(node, ast.Attribute) else []
            if "xp" in names[:-1] and all(map(str.isidentifier, names)):
                yield f"{file.name}:{node.lineno}", names[names.index("xp") + 1 :], calls.get(node)


def test_cupy_has_each_function_and_keyword_that_xp_is_asked_for():
    cupy = pytest.importorskip("cupy")
    uses, faults = list(_uses()), []
    for place, names, call in uses:
        try:
            found = functools.reduce(getattr, names, cupy)
            if call and inspect.isfunction(found):
                keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
                inspect.signature(found).bind_partial(*call.args, **keywords)
        except (AttributeError, TypeError) as error:
            faults.append(f"{place}: xp.{'.'.join(names)}: {error}")
    assert len(uses) > 20
    assert faults == []
