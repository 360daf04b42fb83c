"""A kernel's fingerprint follows what it uses, and nothing else."""

import pkgutil
import re
from importlib import import_module
from types import ModuleType

import pytest

import lpdip
import lpdip_kernels
from lpdip_kernels.fingerprint import fingerprint

HELPERS = '''
import numpy as np
from lpdip_kernels.jit import formula
GAIN, UNUSED, TABLE = np.float32(2), 5, np.arange(2000)

@formula
def scaled(x, offset=7):
    """Words."""
    return GAIN * x + TABLE[3] + offset  # a comment
'''

KERNEL = """
from lpdip_kernels.jit import formula

def make(shift):
    @formula
    def body(index, out):
        out[index] = helpers.scaled(out[index]) - shift
    return body

body = make(11)
"""


def _defined(old="", new=""):
    helpers, kernel = ModuleType("helpers"), ModuleType("signal")  # as a user might name it
    kernel.helpers = helpers
    for module, source in (helpers, HELPERS), (kernel, KERNEL):
        exec(compile(source.replace(old, new), f"/{new}/file.py", "exec"), vars(module))
    return kernel


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("GAIN * x", "GAIN / x"),
        ("float32(2)", "float32(3)"),
        ("float32(2)", "float64(2)"),
        ("arange(2000)", "arange(2000) * (np.arange(2000) != 1000)"),
        ("offset=7", "offset=7.0"),
        ("make(11)", "make(12)"),
    ],
)
def test_an_edit_to_what_a_kernel_uses_changes_it(old, new):
    assert fingerprint(_defined(old, new).body) not in (None, fingerprint(_defined().body))


@pytest.mark.parametrize(
    ("old", "new"), [("Words", "Others"), ("# a comment", ""), (", 5,", ", 6,"), ("\n\n", "\n\n\n")]
)
def test_other_edits_and_paths_do_not(old, new):
    assert fingerprint(_defined(old, new).body) == fingerprint(_defined().body) is not None


def test_nothing_is_kept_once_a_global_has_changed_under_a_formula():
    kernel = _defined()
    assert fingerprint(kernel.body)
    kernel.helpers.GAIN = 3
    assert fingerprint(kernel.body) is None


@pytest.mark.parametrize(("old", "new"), [("@formula\ndef", "def"), ("make(11)", "make(object())")])
def test_nothing_is_kept_that_cannot_be_followed(old, new):
    assert fingerprint(_defined(old, new).body) is None


def test_every_kernel_of_ours_can_be_kept():
    kernels = {}
    for package in lpdip, lpdip_kernels:
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            source = found.module_finder.find_spec(found.name).loader.get_source(found.name)
            if re.search(r"^@(formula|native|routine|compiled)", source, re.MULTILINE):
                kernels |= {(found.name, k): v for k, v in vars(import_module(found.name)).items()}
    kernels = {name: value for name, value in kernels.items() if hasattr(value, "jit_options")}
    assert len(kernels) > 50
    assert not [name for name, kernel in kernels.items() if not fingerprint(kernel)]
