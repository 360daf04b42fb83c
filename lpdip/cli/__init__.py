"""The `lpdip` command. Each subcommand is a module with `run(options)`, imported on use."""

import importlib
import os
from collections.abc import Sequence

from lpdip.cli import console, memory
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
    console.prepare_streams()
    options = parse(arguments)
    memory.spare_address_space()
    try:
        with console.session():
            status = importlib.import_module(f"lpdip.cli.{options.command}").run(options) or 0
            print(end="", flush=True)  # A closed pipe shows here, and not as Python exits.
            return status
    except console.EXPECTED_ERRORS as error:
        if console.is_closed_pipe(error):  # Its reader, such as `head`, has seen enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            return 141
        console.say(f"lpdip: error: {console.describe(error)}")
        return 2
    except KeyboardInterrupt:
        console.say("lpdip: interrupted")
        return 130
