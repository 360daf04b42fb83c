"""Which launches of a graph must wait for which, so that the others can overlap."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lpdip_kernels.cuda.runtime.programs import Call


def prerequisites(calls: Sequence[Call]) -> list[list[int]]:
    """For each call, the earlier ones that it must follow, less those that others imply.

    Two calls keep their order if one writes memory that the other touches.
    """
    accesses = [
        (index, *_span(argument), call.outputs is None or position < call.outputs)
        for index, call in enumerate(calls)
        for position, argument in enumerate(call.arguments)
        if not isinstance(argument, np.generic)
    ]
    owner, start, end, writes = np.array(accesses, np.int64).reshape(-1, 4).T
    conflicts: list[set[int]] = [set() for _ in calls]
    for index, first, last, is_write in accesses:
        clash = (owner < index) & (start < last) & (first < end) & ((writes == 1) | is_write)
        conflicts[index].update(owner[clash].tolist())

    direct: list[list[int]] = []
    ancestors: list[int] = []  # as bits
    for earlier in conflicts:
        needed, implied = [], 0
        for other in sorted(earlier, reverse=True):
            if not implied >> other & 1:
                needed.append(other)
                implied |= ancestors[other] | 1 << other
        direct.append(needed)
        ancestors.append(implied)
    return direct


def _span(array: Any) -> tuple[int, int]:
    return array.data.ptr, array.data.ptr + array.nbytes
