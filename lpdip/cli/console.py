"""What the commands print, and how they handle closed streams, warnings and signals."""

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

# Errors of these kinds explain themselves. Any other is shown with the name of its type.
EXPECTED_ERRORS = (ValueError, OSError, MemoryError, ImportError, ArithmeticError)
# These libraries log what their exceptions already say, or what does not matter.
SILENCED_LOGGERS = ("tifffile", "imagecodecs", "distributed")


def describe(error: BaseException) -> str:
    """The cause, in one line."""
    if isinstance(error, OSError) and error.filename and error.errno:
        return f"{error.filename}: {os.strerror(error.errno).lower()}"  # Alike on every system.
    if isinstance(error, MemoryError) and not isinstance(error, ValueError):
        return f"out of memory. {error}".strip()
    text = " ".join(str(error).split())
    return text if isinstance(error, EXPECTED_ERRORS) else f"{type(error).__name__}: {text}"


def is_closed_pipe(error: Exception) -> bool:
    """Whether `error` came of writing to a closed pipe. Windows calls that an invalid argument."""
    codes = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE,)
    return isinstance(error, OSError) and error.errno in codes and not error.filename


def say(line: str) -> None:
    """Write to stderr, above any progress bar."""
    from tqdm import tqdm

    tqdm.write(line, file=sys.stderr)


def print_values(values: dict[str, Any], as_json: bool) -> None:
    """Print named numbers, or lists of them, as a table or as one JSON object."""
    if as_json:
        print(json.dumps({name: _for_json(value) for name, value in values.items()}))
        return
    width = max(map(len, values))
    for name, value in values.items():
        if value is not None:
            numbers = value if isinstance(value, list | tuple) else [value]
            print(f"{name:{width}}  " + "  ".join(f"{number:.6g}" for number in numbers))


def _for_json(value: Any) -> Any:
    """JSON has no infinity, so it becomes the text "Infinity", which Python and JavaScript read."""
    if isinstance(value, list | tuple):
        return [_for_json(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def prepare_streams() -> None:
    """Stop a closed stream, or a character that the terminal lacks, from failing a job."""
    for name in ("stdin", "stdout", "stderr"):  # In this order, each gets its usual descriptor.
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+", errors="replace"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")


@contextlib.contextmanager
def session() -> Iterator[None]:
    """While a command runs, show warnings as single lines, and treat `kill` like Ctrl-C."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = _show_warning
        for logger in map(logging.getLogger, SILENCED_LOGGERS):
            logger.addFilter(_drop_record)
            stack.callback(logger.removeFilter, _drop_record)
        if _on_main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield


@contextlib.contextmanager
def native_errors_hidden() -> Iterator[None]:
    """Discard what C libraries print to stderr. Python's warnings are shown afterwards.

    LibRaw prints the fault of a corrupt file, and then raises the same as an error.
    """
    if not _on_main_thread():  # On a cluster, other threads share the descriptor.
        yield
        return
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        with warnings.catch_warnings(record=True) as caught:
            yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    for warning in caught:
        warnings.warn(warning.message, stacklevel=1)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"lpdip: warning: {' '.join(str(message).split())}")


def _drop_record(record: logging.LogRecord) -> bool:
    return False


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
