"""What numba-cuda needs before it will compile for a GPU that may not be there."""

import builtins
import contextlib
import importlib.util
import sys
import threading
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

ARRAY_MODULE = "numba.cuda.np.arrayobj"

_lock = threading.Lock()


@contextlib.contextmanager
def compiling_for(capability: tuple[int, int]) -> Iterator[None]:
    """Numba would compile a formula's helpers for whichever GPU is current, or fail."""
    from numba.cuda import dispatcher

    target, thread = SimpleNamespace(compute_capability=capability), threading.get_ident()
    with _lock:
        if "row_stack" not in vars(np) and ARRAY_MODULE not in sys.modules:
            _import_array_module()
        real = dispatcher.get_current_device
        # Other threads may be compiling kernels of their own, for the real device.
        dispatcher.get_current_device = lambda: (
            target if threading.get_ident() == thread else real()
        )
        try:
            yield
        finally:
            dispatcher.get_current_device = real


def _import_array_module() -> None:
    """On import it names `numpy.row_stack`, which NumPy 2.5 dropped. It alone sees a stand-in."""
    stand_in = SimpleNamespace(**vars(np), row_stack=lambda arrays: np.vstack(arrays))

    def importing(name: str, *arguments: Any) -> Any:
        return stand_in if name == "numpy" else builtins.__import__(name, *arguments)

    spec = importlib.util.find_spec(ARRAY_MODULE)
    assert spec and spec.loader
    module = sys.modules[ARRAY_MODULE] = importlib.util.module_from_spec(spec)
    vars(module)["__builtins__"] = {**vars(builtins), "__import__": importing}
    spec.loader.exec_module(module)
    vars(module)["np"] = np
