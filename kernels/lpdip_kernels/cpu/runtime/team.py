"""The compiled loops through which threads share tasks.

The leader leaves a task in each helper's mailbox, runs the first part, and then takes back any
part that is still unclaimed. So it never waits for a thread that is asleep or has no core, and
since a part's work does not depend on who runs it, neither does the result.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from lpdip_kernels.cpu.runtime.compiler import compiled, native, routine
from lpdip_kernels.cpu.runtime.operators import emit_call
from lpdip_kernels.cpu.runtime.simd import INT32, X86
from lpdip_kernels.cpu.runtime.tasks import ADAPTER_TYPE, PARTS, WORD

# The shared board: these words, then a mailbox for each helper, all on cache lines of their own.
SPACING = 16
LED, UNFINISHED, FAILED, MAILBOXES = (SPACING * place for place in range(4))

SPINS = 100  # before a waiting thread starts to yield its core
IDLE_YIELDS = 500  # before a helper with no leader goes to sleep

FLUSH_DENORMALS = 0x8040  # in MXCSR: x86 may take a hundred cycles over one, and ARM does not


def _word(builder: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, WORD.as_pointer()), [index])


@intrinsic
def _peek(_: Any, address: Any, index: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.load_atomic(_word(builder, *values), "acquire", 8)

    return types.int64(types.int64, types.int64), generate


def _atomic(operation: str) -> Any:
    def define(_: Any, address: Any, index: Any, value: Any) -> Any:
        def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
            return builder.atomic_rmw(operation, _word(builder, *values[:2]), values[2], "acq_rel")

        return types.int64(types.int64, types.int64, types.int64), generate

    return intrinsic(define)


_swap, _add = _atomic("xchg"), _atomic("add")


@intrinsic
def _run(_: Any, task: Any, part: Any) -> Any:
    """Run one part of a task. The result is 1 if it raised, and otherwise 0."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        record = builder.inttoptr(values[0], WORD.as_pointer())
        adapter = builder.inttoptr(builder.load(record), ADAPTER_TYPE.as_pointer())
        status = builder.call(adapter, [record, values[1]])
        # Numba's statuses: 0 for a value, -2 for None, and any other for an exception.
        returned_none = builder.icmp_signed("==", status, INT32(-2))
        returned = builder.or_(returned_none, builder.icmp_signed("==", status, INT32(0)))
        return builder.zext(builder.not_(returned), WORD)

    return types.int64(types.int64, types.int64), generate


@intrinsic
def _wait(_: Any, spins: Any, give_way: Any) -> Any:
    """Pass a moment: at first on the core, and then through the C function `give_way`."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        with builder.if_else(builder.icmp_signed("<", values[0], WORD(SPINS))) as (spin, leave):
            with spin:
                if X86:
                    emit_call(builder, "llvm.x86.sse2.pause", ir.VoidType())
            with leave:
                kind = ir.FunctionType(INT32, []).as_pointer()
                builder.call(builder.inttoptr(values[1], kind), [])

    return types.void(types.int64, types.int64), generate


@intrinsic
def _set_denormal_mode(_: Any, mode: Any) -> Any:
    """Set this thread's `FLUSH_DENORMALS` bits, and return them as they were."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        if not X86:
            return values[0]
        place = builder.alloca(INT32)
        address = builder.bitcast(place, ir.IntType(8).as_pointer())
        emit_call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), address)
        before = builder.load(place)
        builder.store(builder.or_(builder.and_(before, INT32(~FLUSH_DENORMALS)), values[0]), place)
        emit_call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), address)
        return builder.and_(before, INT32(FLUSH_DENORMALS))

    return types.int32(types.int32), generate


@routine
def _claim(board: int, part: int) -> None:
    """Run what is in a mailbox. The swap is atomic, so only one thread gets it."""
    task = _swap(board, MAILBOXES + SPACING * part, 0)
    if task:
        if _run(task, part):
            _add(board, FAILED, 1)
        _add(board, UNFINISHED, -1)


@native
def run_row(part: int, parts: int, table: Any, length: int) -> None:
    """A task whose every part is a row of other tasks."""
    for index in range(part * length, (part + 1) * length):
        if _run(table[index], 0):
            raise RuntimeError


@compiled
def lead(tasks: int, count: int, board: int, threads: int, give_way: int) -> int:
    """Run the `count` tasks listed at the address `tasks`, and say whether one raised."""
    mode = _set_denormal_mode(FLUSH_DENORMALS)
    leading = threads > 1 and _swap(board, LED, 1) == 0  # a second caller works alone
    failed = 0
    for index in range(count):
        task = _peek(tasks, index)
        parts = _peek(task, PARTS)
        shared = min(parts, threads) if leading else 1
        if shared > 1:  # offer each helper its part
            _add(board, UNFINISHED, shared - 1)
            for part in range(1, shared):
                _swap(board, MAILBOXES + SPACING * part, task)
        failed += _run(task, 0)
        for part in range(shared, parts):
            failed += _run(task, part)
        if shared > 1:  # take back what is unclaimed, and wait only for parts that have begun
            for part in range(1, shared):
                _claim(board, part)
            spins = 0
            while _peek(board, UNFINISHED):
                _wait(spins, give_way)
                spins += 1
            failed += _swap(board, FAILED, 0)
        if failed:
            break
    if leading:
        _swap(board, LED, 0)
    _set_denormal_mode(mode)
    return failed


@compiled
def assist(part: int, board: int, give_way: int) -> None:
    """Run one part of each task, until there has been no leader for a while."""
    mode = _set_denormal_mode(FLUSH_DENORMALS)
    spins = 0
    while spins < SPINS + IDLE_YIELDS or _peek(board, LED):
        if _peek(board, MAILBOXES + SPACING * part):
            _claim(board, part)
            spins = 0
        else:
            _wait(spins, give_way)
            spins += 1
    _set_denormal_mode(mode)
