"""Write docs/reference/ from the docstrings and from the command line's parser.

    python docs/make_reference.py            # after changing either
    python docs/make_reference.py --check    # fail if a page is out of date

The pages are committed, so that they can be read in the repository without building anything.
"""

import argparse
import importlib
import inspect
import itertools
import re
import sys
from pathlib import Path
from unittest import mock

import griffe

from lpdip.cli import parser as command_line

FOLDER = Path(__file__).with_name("reference")
NOTICE = "<!-- Written by docs/make_reference.py. Edit the source, and run it again. -->"
COMMENTED_FIELD = re.compile(r"^    ([a-z]\w*): .*?  # (?!type:|noqa)(.*)", re.MULTILINE)

# A page for each of these modules, with the names in its `__all__`.
MODULES = [
    "lpdip",
    "lpdip.operators",
    "lpdip.sensor",
    "lpdip.tv",
    "lpdip.io",
    "lpdip.metrics",
    "lpdip.nn",
    "lpdip.training",
]
# The interfaces that an extension implements or calls, which no `__all__` gathers.
INTERFACES = [
    "lpdip.pipeline.info.Info",
    "lpdip.pipeline.progress.Step",
    "lpdip.methods.protocol.Method",
    "lpdip.methods.protocol.Layout",
    "lpdip.methods.protocol.Restorer",
    "lpdip.methods.protocol.Report",
    "lpdip.observation.Observation",
    "lpdip.observation.Tile",
    "lpdip.observation.Evidence",
    "lpdip_kernels.open_kernels",
    "lpdip_kernels.Kernels",
    "lpdip_kernels.contract.Operand",
    "lpdip_kernels.contract.Norm",
    "lpdip_kernels.windows.Window",
    "lpdip_kernels.jit.formula",
]


def code(text):
    return f"```text\n{text}\n```"


def table(header, rows):
    def line(cells):
        return (
            "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"
        )

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])


def entries(section):
    """A row for each entry of a section. Names that share a description share a row."""
    shared = itertools.groupby(section.value, lambda e: (str(e.annotation or ""), e.description))
    for (kind, description), group in shared:
        names = ", ".join(f"`{entry.name}`" for entry in group if getattr(entry, "name", ""))
        yield names, kind, description


def described(thing):
    """A numpydoc docstring as paragraphs of Markdown."""
    text = inspect.cleandoc(thing.__doc__ or "")
    if inspect.isclass(thing) and text.startswith(f"{thing.__name__}("):
        return  # a dataclass with no docstring is given its signature for one
    for section in griffe.Docstring(text).parse("numpy", warnings=False):
        title = section.kind.value.capitalize()
        if title == "Text":
            yield section.value
        elif title == "Examples":
            yield from (part if kind == "text" else code(part) for kind, part in section.value)
        elif title in ("Parameters", "Attributes"):
            yield table([title[:-1], "Type", "Meaning"], entries(section))
        elif title == "Admonition":
            yield f"**{section.title}.** {section.value.description}"
        else:
            for names, kind, description in entries(section):
                what = f"{names} ({kind})" if names else f"`{kind}`"
                yield f"**{title}** {what}: {' '.join(description.split())}"


def signature(name, function):
    """Without annotations, since the docstring gives the types in words."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # a subclass of a built-in type
        return name
    plain = [each.replace(annotation=each.empty) for each in found if each.name != "self"]
    text = name + str(inspect.Signature([each for each in plain if each.name[0] != "_"]))
    lines = [""]
    for part in re.split(r"(?<=,) (?=[a-z*])", text):
        if len(lines[-1] + part) > 90:
            lines.append(" " * len(name))
        lines[-1] += f" {part}" if lines[-1] else part
    return "\n".join(lines)


def members(owner):
    """The documented methods and properties that a class defines or takes from an unlisted base."""
    for base in owner.__mro__:
        if base is not owner and (base in homes() or not base.__module__.startswith("lpdip")):
            break
        for name, member in vars(base).items():
            member = getattr(owner, name, None) if name[0] != "_" or name == "__call__" else None
            is_property = inspect.isdatadescriptor(member) or hasattr(member, "attrname")
            if (inspect.isroutine(member) or is_property) and member.__doc__:
                yield name if is_property else signature(name, member), member


def entry(path, thing):
    is_protocol = getattr(thing, "_is_protocol", False)
    yield f"## {path.rpartition('.')[2]}"
    yield code(path if is_protocol else signature(path, thing))
    yield from described(thing)
    if not inspect.isclass(thing):
        return
    if fields := COMMENTED_FIELD.findall(inspect.getsource(thing)):
        yield table(["Attribute", "Comment"], [(f"`{name}`", text) for name, text in fields])
    for call, member in members(thing):
        yield f"**`{thing.__name__}.{' '.join(call.split())}`**"
        yield from described(member)


def exported(module_name):
    module = importlib.import_module(module_name)
    found = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    return {name: thing for name, thing in found.items() if not inspect.ismodule(thing)}


def homes():
    """The first module that exports each thing, on whose page it is described."""
    return {thing: name for name in reversed(MODULES) for thing in exported(name).values()}


def page_name(module_name):
    return f"{module_name.rpartition('.')[2]}.md"


def module_page(module_name):
    things, home = exported(module_name), homes()
    elsewhere = {other: page_name(other) for other in MODULES if other != module_name}
    yield f"# {module_name}"
    yield from described(importlib.import_module(module_name))
    yield ", ".join(
        f"[`{name}`]({elsewhere.get(home[thing], '')}#{name.lower()})"
        for name, thing in things.items()
    )
    for name, thing in things.items():
        if home[thing] == module_name:
            yield from entry(f"{module_name}.{name}", thing)


def interfaces_page():
    yield "# Interfaces"
    yield "For callbacks, methods and kernels. [Extending](../internals/extending.md) has examples."
    for path in INTERFACES:
        module_name, _, name = path.rpartition(".")
        yield from entry(path, getattr(importlib.import_module(module_name), name))


def commands_page():
    with mock.patch.object(command_line.Parser, "parse_args", lambda parser, words: parser):
        parser = command_line.parse([])
    yield "# Command-line options"
    yield "As `lpdip COMMAND --help` prints them. [The guide](../guide/commands.md) explains more."
    (commands,) = (action for action in parser._actions if action.dest == "command")
    for name, command in commands.choices.items():
        yield f"## lpdip {name}"
        yield command.description
        actions = [a for a in command._actions if a.dest != "help" and a.help != argparse.SUPPRESS]
        if actions:
            rows = [(f"`{usage(a)}`", (a.help or "") % vars(a)) for a in actions]
            yield table(["Argument", "Meaning"], rows)


def usage(action):
    choices = action.choices and f"{{{','.join(map(str, action.choices))}}}"
    value = "" if action.nargs == 0 else action.metavar or choices or action.dest.upper()
    value += "..." * (action.nargs in ("+", "*"))
    return f"{', '.join(action.option_strings)} {value}".strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--check", action="store_true", help="write nothing")
    options = parser.parse_args()
    pages = {page_name(name): module_page(name) for name in MODULES}
    pages |= {"interfaces.md": interfaces_page(), "commands.md": commands_page()}
    stale = []
    for name, paragraphs in pages.items():
        path, text = FOLDER / name, "\n\n".join([NOTICE, *paragraphs]) + "\n"
        if not options.check:
            path.write_text(text, encoding="utf-8")
        elif not path.exists() or path.read_text(encoding="utf-8") != text:
            stale.append(name)
    if stale:
        sys.exit(f"{', '.join(stale)}: out of date. Run python docs/make_reference.py")


if __name__ == "__main__":
    main()
