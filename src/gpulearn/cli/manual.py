"""Generates the site's page of commands from their definitions. This is an MkDocs hook."""

from __future__ import annotations

import html
import inspect
from collections.abc import Iterator
from typing import Any

import typer

from gpulearn.cli import main

MARK = "\n<!-- commands -->"


def _is_option(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "option")


def _spelling(parameter: Any) -> str:
    value = parameter.metavar or parameter.name.upper()
    if not _is_option(parameter):
        return str(value if parameter.required or value.startswith("[") else f"[{value}]")
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return names if parameter.is_flag else f"{names} {value}"


def _row(parameter: Any) -> str:
    words = [parameter.help or ""]
    if parameter.required and _is_option(parameter):
        words.append("Required.")
    if parameter.default is not None and not isinstance(parameter.default, bool):
        words.append(f"By default, `{parameter.default}`.")
    cells = f"`{_spelling(parameter)}`", _as_text(" ".join(" ".join(words).split()))
    return "| " + " | ".join(cells) + " |"


def _as_text(words: str) -> str:
    """Escape each `<` and `|` that is outside code in a Markdown help text."""
    pieces = words.split("`")
    pieces[::2] = (html.escape(piece, quote=False).replace("|", "&#124;") for piece in pieces[::2])
    return "`".join(pieces)


def _sections(command: Any, name: str) -> Iterator[str]:
    parameters = [
        parameter for parameter in command.params if not getattr(parameter, "hidden", False)
    ]
    children = getattr(command, "commands", {})
    usage = [name, "[OPTION]..."] if any(map(_is_option, parameters)) else [name]
    usage += [_spelling(parameter) for parameter in parameters if not _is_option(parameter)]
    usage += ["[COMMAND]" if command.invoke_without_command else "COMMAND"] if children else []
    yield f"{'###' if name.count(' ') > 1 else '##'} {name}"
    yield f"```text\n{' '.join(usage)}\n```"
    yield _as_text(inspect.cleandoc(command.help or ""))
    if described := [
        parameter for parameter in parameters if parameter.help or _is_option(parameter)
    ]:
        yield "\n".join(["| Argument or option | Meaning |", "|---|---|", *map(_row, described)])
    for child_name, child in children.items():
        if not child.hidden:
            yield from _sections(child, f"{name} {child_name}")


def commands_markdown(app: typer.Typer, name: str = "gpulearn") -> str:
    """Return a section of Markdown for the app and for each of its commands."""
    return "\n\n".join(_sections(typer.main.get_command(app), name))


def on_page_markdown(markdown: str, **context: Any) -> str:
    """Replace a page's marker with the list of commands."""
    if MARK not in markdown:
        return markdown
    return markdown.replace(MARK, "\n" + commands_markdown(main.app))
