"""The two types that every contract is written in."""

from collections.abc import Callable
from typing import Any, TypeAlias

Array: TypeAlias = Any  # a NumPy or CuPy array
Launch: TypeAlias = Callable[[], None]
