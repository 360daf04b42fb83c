"""The `lpdip` command. Each subcommand is a module with `run(options)`, imported on use."""

import atexit
import gc
import importlib
import os
from collections.abc import Sequence

from lpdip.cli import console
from lpdip.cli.parser import parse


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status.

    The status is 0 for success, 2 for a mistake in the command or its input, 1 if some of several
    files failed, 130 after an interrupt, and 141 if the reader of its output has gone.

    Examples
    --------
    >>> main(["score", "missing.png", "missing.png"])
    2
    """
    options = parse(arguments)
    if arguments is None:
        _tune_process()
    try:
        with console.session():
            status = importlib.import_module(f"lpdip.cli.{options.command}").run(options) or 0
            print(end="", flush=True)  # a closed pipe shows here, and not as Python exits
            return status
    except BrokenPipeError:  # its reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 141
    except console.MISTAKES as error:
        console.say(f"lpdip: error: {console.describe(error)}")
        return 2
    except KeyboardInterrupt:
        console.say("lpdip: interrupted")
        return 130


def _tune_process() -> None:
    """Settings that only a program of its own may change."""
    # Imports make many objects and little garbage. Searching it is a fifth of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # After each product, OpenBLAS's threads would otherwise spin in the way of the kernels'.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
