"""Corrects the zsh completion that Typer's `--install-completion` writes."""

from __future__ import annotations

from pathlib import Path

_FUNCTION = "_gpulearn_completion"


def fix_zsh_script() -> None:
    """Make the first Tab in each terminal work.

    At the first Tab, zsh runs the installed file and expects it to complete. Typer's file only
    defines the function that later Tabs use, so this appends a call to that function.
    """
    script, call = Path.home() / ".zfunc" / "_gpulearn", f'\n{_FUNCTION} "$@"\n'
    if script.is_file():
        text = script.read_text(encoding="utf-8")
        if _FUNCTION in text and call not in text:
            script.write_text(text + call, encoding="utf-8")
