"""The page that ties each property test to its statement."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_page_lists_every_property_test_and_no_other():
    page = (ROOT / "docs/internals/properties.md").read_text(encoding="utf-8")
    found = [
        node.name
        for file in (ROOT / "tests").rglob("test_*.py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.FunctionDef)
        and any(re.match(r"(hypothesis\.)?given\(", ast.unparse(x)) for x in node.decorator_list)
    ]
    assert "test_norms_are_equivalent" in found
    assert sorted(re.findall(r"\| `(test_\w+)` \|", page)) == sorted(found)
