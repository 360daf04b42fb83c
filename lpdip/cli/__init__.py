"""The `lpdip` command. Each subcommand is a module with `run(options)`, imported on use."""

import importlib
from collections.abc import Sequence

from lpdip.cli import console
from lpdip.cli.parser import parse


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status.

    The status is 0 for success, 2 for a mistake in the command or its input, 1 if some of several
    files failed, and 130 after an interrupt.

    Examples
    --------
    >>> main(["score", "missing.png", "missing.png"])
    2
    """
    options = parse(arguments)
    try:
        with console.session():
            return importlib.import_module(f"lpdip.cli.{options.command}").run(options) or 0
    except console.MISTAKES as error:
        console.say(f"lpdip: error: {console.describe(error)}")
        return 2
    except KeyboardInterrupt:
        console.say("lpdip: interrupted")
        return 130
