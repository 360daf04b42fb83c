"""What the commands say, and how they stop."""

import contextlib
import errno
import io
import json
import logging
import math
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

MISTAKES = (ValueError, OSError, MemoryError, ImportError, ArithmeticError)
# They log what their exceptions already say, or what does not matter.
CHATTY_LIBRARIES = ("tifffile", "imagecodecs", "distributed")


def describe(error: BaseException) -> str:
    """The cause, in one line."""
    if isinstance(error, OSError) and error.filename and error.errno:
        return f"{error.filename}: {os.strerror(error.errno).lower()}"  # the same on every system
    if isinstance(error, MemoryError) and not isinstance(error, ValueError):
        return f"out of memory. {error}".strip()
    text = " ".join(str(error).split())
    return text if isinstance(error, MISTAKES) else f"{type(error).__name__}: {text}"


def is_closed_pipe(error: Exception) -> bool:
    """Windows reports a write to one as an invalid argument."""
    codes = errno.EPIPE, *[errno.EINVAL] * (sys.platform == "win32")
    return isinstance(error, OSError) and error.errno in codes and not error.filename


def say(line: str) -> None:
    """Write to stderr, above any progress bar."""
    from tqdm import tqdm

    tqdm.write(line, file=sys.stderr)


def print_values(values: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps({name: _for_json(value) for name, value in values.items()}))
        return
    width = max(map(len, values))
    for name, value in values.items():
        if value is not None:
            numbers = value if isinstance(value, list | tuple) else [value]
            print(f"{name:{width}}  " + "  ".join(f"{number:.6g}" for number in numbers))


def _for_json(value: Any) -> Any:
    """JSON has no infinity. The text "Infinity" converts in Python and JavaScript alike."""
    if isinstance(value, list | tuple):
        return [_for_json(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def mend_streams() -> None:
    """A closed stream, or a name that the terminal cannot spell, must not fail a job."""
    for name in ("stdin", "stdout", "stderr"):  # in order, so that each gets its own descriptor
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+", errors="replace"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")


@contextlib.contextmanager
def session() -> Iterator[None]:
    """Warnings as single lines, and the same clean stop for `kill` as for Ctrl-C."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = _show_warning
        for logger in map(logging.getLogger, CHATTY_LIBRARIES):
            logger.addFilter(_nothing)
            stack.callback(logger.removeFilter, _nothing)
        if _on_main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield


@contextlib.contextmanager
def native_errors_hidden() -> Iterator[None]:
    """LibRaw prints a corrupt file's fault itself, and then raises it."""
    if not _on_main_thread():  # on a cluster, where other threads share the descriptor
        yield
        return
    kept = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        with warnings.catch_warnings(record=True) as held:
            yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)
    for warning in held:
        warnings.warn(warning.message, stacklevel=1)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"lpdip: warning: {' '.join(str(message).split())}")


def _nothing(record: logging.LogRecord) -> bool:
    return False


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
