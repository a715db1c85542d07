"""Joins PTX modules into one, as a linker would, so that the emulator can follow their calls."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from gpulearn.ptx.parser import is_debug_build, parse

_NAME = r"[\w$]+"
_FUNCTION = rf"\.(?:func|entry)\s*(?:\([^)]*\))?\s*({_NAME})"
_VARIABLE = rf"\.(?:global|const|shared)(?:\s+\.align\s+\d+|\s*\.\w+)+\s+({_NAME})"
_LINKAGE = r"\.(visible|weak|common|extern)\s+"
_HEADER = re.compile(r"^\s*\.(?:version|target|address_size)\b.*", re.MULTILINE)
# Line information refers to .debug_str. The other sections describe one module to a debugger.
_DEBUG_SECTION = re.compile(r"\.section\s+\.debug_(?!str\b)\S+\s*\{[^}]*\}")
_FILE_NUMBER = re.compile(r"((?:\.file|\.loc|\binlined_at)\s+)(\d+)")
_WORD = re.compile(rf'"[^"\n]*"|(?<![.%\w$]){_NAME}')


class DefinedTwiceError(ValueError):
    """Raised when two modules define the same public name."""


def external_functions(ptx: str) -> set[str]:
    """Return the names of the functions that a module declares as `.extern`."""
    return set(re.findall(rf"\.extern\s+{_FUNCTION}", ptx))


def merge(modules: Sequence[str]) -> str:
    """Link modules into one.

    The first module keeps all its names. Others give way where theirs are private or weak.
    """
    modules = [_DEBUG_SECTION.sub("", module) for module in dict.fromkeys(modules)]
    linkages = [_linkages(module) for module in modules]
    owners = _owners(linkages)
    taken = {name for names in linkages for name, linkage in names.items() if linkage != "private"}
    parts, files = [], 0
    for number, (module, names) in enumerate(zip(modules, linkages, strict=True)):
        functions = parse(module).functions
        clashes = {name for name in taken if names.get(name) == "private"}
        clashes |= {name for name in functions if owners.get(name, number) != number}
        taken |= set(names)
        module = _rename(module, number, clashes)
        module = _FILE_NUMBER.sub(_shifted(files), module)
        files = max((int(match[1]) for match in _FILE_NUMBER.findall(module)), default=files)
        parts.append(_HEADER.sub("", module))
    variables, parts = _hoist_variables(parts, owners)
    # A prototype must agree with its definition, so neither keeps a linkage.
    body = re.sub(
        rf"{_LINKAGE}(?=\.func)(?={_FUNCTION})",
        lambda match: match[0] if match[1] == "extern" and match[2] not in owners else "",
        "\n".join([*variables, *parts]),
    )
    for module in modules:
        for function in parse(module).functions.values():
            if function.name in owners and not function.results:
                body = _without_result(body, function.name)
    versions = re.findall(r"\.version\s+(\d+)\.(\d+)", "".join(modules))
    major, minor = max((int(major), int(minor)) for major, minor in versions)
    target = f"sm_{max(parse(module).target for module in modules)}"
    if is_debug_build(modules[0]):
        # Advice must know of a debug build, but ptxas refuses the option without the sections.
        target += " // from a debug build"
    return f".version {major}.{minor}\n.target {target}\n.address_size 64\n{body}"


def _without_result(ptx: str, function: str) -> str:
    """Remove the result from each call to a function that returns none.

    Numba asks a void C function for a result. On a GPU, link-time optimization drops it.
    """
    asked = rf"(\.func|call(?:\.uni)?)\s*\([^)]*\)\s*,?\s*(?={re.escape(function)}(?![\w$]))"
    return re.sub(asked, r"\1 ", ptx)


def _linkages(module: str) -> dict[str, str]:
    parsed = parse(module)
    names = dict.fromkeys(
        [*parsed.functions, *(variable.name for variable in parsed.variables)], "private"
    )
    for linkage, function, variable in re.findall(f"{_LINKAGE}(?:{_FUNCTION}|{_VARIABLE})", module):
        names[function or variable] = linkage
    return names


def _owners(linkages: list[dict[str, str]]) -> dict[str, int]:
    """Return, for each public name, the index of the module that defines it."""
    strong: dict[str, int] = {}
    weak: dict[str, int] = {}
    for number, names in enumerate(linkages):
        for name, linkage in names.items():
            if linkage == "visible" and strong.setdefault(name, number) != number:
                raise DefinedTwiceError(name)
            if linkage in ("weak", "common"):
                weak.setdefault(name, number)
    return weak | strong


def _rename(module: str, number: int, names: set[str]) -> str:
    def word(match: re.Match[str]) -> str:
        is_label = number and match[0].startswith("$L__")
        return f"{match[0]}${number}" if is_label or match[0] in names else match[0]

    return _WORD.sub(word, module)


def _shifted(by: int) -> Callable[[re.Match[str]], str]:
    return lambda match: f"{match[1]}{int(match[2]) + by}"


def _hoist_variables(parts: list[str], owners: dict[str, int]) -> tuple[list[str], list[str]]:
    """Move each public variable's declaration ahead of every module that uses it."""
    declaration = re.compile(f"{_LINKAGE}{_VARIABLE}[^;]*;")
    kept = [
        match[0]
        for number, part in enumerate(parts)
        for match in declaration.finditer(part)
        if owners.get(match[2]) == number
    ]

    def without_definition(match: re.Match[str]) -> str:
        return "" if match[2] in owners else match[0]

    return kept, [declaration.sub(without_definition, part) for part in parts]
