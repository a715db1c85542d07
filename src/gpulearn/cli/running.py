"""`gpulearn run`: any script, on the emulator."""

from __future__ import annotations

import json
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpulearn.findings import Finding, Kind, UsageError
from gpulearn.report.findings import findings_text, pointer_text
from gpulearn.report.terminal import console, plain
from gpulearn.storage import write_atomically

if TYPE_CHECKING:
    from rich.console import Console

    from gpulearn.session.recording import Recording
    from gpulearn.session.script import Ending

# Whatever follows the script's name is the script's, even if it looks like an option of ours.
SETTINGS = {"allow_interspersed_args": False}
MOST_PRINTED = 20


def run(
    script: Annotated[str, typer.Argument(metavar="SCRIPT", help="Or with -m, a module.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARG]...")] = None,
    is_module: Annotated[bool, typer.Option("-m", help="Run a module, as python -m does.")] = False,
    report: Annotated[Path | None, typer.Option(help="Write the results as JSON.")] = None,
    html: Annotated[Path | None, typer.Option(help="Write a page with pictures.")] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Show each line's counts.")] = False,
    card: Annotated[
        str | None,
        typer.Option(
            help="The GPU to emulate, such as T4 or H100. The default is an A100 with 8 GiB."
        ),
    ] = None,
    unoptimized: Annotated[
        bool, typer.Option("--unoptimized", help="Build CUDA C++ with -G.")
    ] = False,
    patience: Annotated[
        int, typer.Option(min=1, max=10_000, help="Allow each launch this many times the work.")
    ] = 1,
    traceback: Annotated[
        bool, typer.Option("--traceback", help="Show the exception behind a finding too.")
    ] = False,
) -> None:
    """Run an unmodified Numba, Triton, CuPy or PyTorch script on the emulator, and explain it."""
    from gpulearn.report.profiles import outcome_text, profiles_text
    from gpulearn.report.terminal import Progress
    from gpulearn.session.recording import Recording, report_json, watch
    from gpulearn.session.script import Script
    from gpulearn.target import card_named

    model, program = card_named(card), Script(script, arguments or (), is_module=is_module)
    report, html = _output(report, script, "--report"), _output(html, script, "--html")
    if report and report == html:
        raise UsageError("--report and --html name the same file")
    out, pid = console(stderr=True), os.getpid()
    out.file = sys.stderr  # the script may redirect it
    progress = Progress(out)

    def show(finding: Finding) -> None:
        if len(recording.findings) <= MOST_PRINTED:
            _flush()
            text = findings_text([finding], out.width, name_files=True)[0]
            out.print("", text, "", sep="\n", soft_wrap=True)

    recording = Recording(show)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the report is written
    with watch(
        recording, progress, patience, unoptimized=unoptimized, trace=html is not None, target=model
    ):
        ending = program.run()
    progress.clear()
    _explain(ending, recording, out, traceback)
    failed_a_check = ending.status == 1 and isinstance(ending.error, AssertionError | None)
    if failed_a_check and not recording.errors:
        _look_further(recording, out, unoptimized)
    if os.getpid() != pid:  # the script forked, and this is the copy
        raise typer.Exit(ending.status)
    if report:
        _write(report, json.dumps(report_json(recording, model), indent=1) + "\n")
    if html:
        from gpulearn.report.page import report_page

        _write(html, report_page(recording, model, script))
    paragraphs = profiles_text(recording, model, out.width, profile)
    if (unshown := len(recording.findings) - MOST_PRINTED) > 0:
        paragraphs.append(plain(f"{unshown:,} more findings were not shown. --report has all."))
    paragraphs += pointer_text(recording.findings[:MOST_PRINTED])
    for paragraph in [*paragraphs, outcome_text(recording, ending.status)]:
        out.print("", paragraph, sep="\n", soft_wrap=True)
    raise typer.Exit(1 if recording.errors else ending.status)


def _flush() -> None:
    if sys.__stdout__ and not sys.__stdout__.closed:
        sys.__stdout__.flush()


def _explain(ending: Ending, recording: Recording, out: Console, in_full: bool) -> None:
    """An exception that has nothing to do with a GPU is shown as Python would show it."""
    from gpulearn.diagnostics.exceptions import explain
    from gpulearn.session.script import traceback_text

    _flush()
    if ending.error is None:
        return
    finding = explain(ending.error)
    is_finding = finding.kind != Kind.EXCEPTION or hasattr(ending.error, "finding")
    if in_full or not is_finding:
        hint = "" if is_finding or not finding.hint else f"\n{finding.hint}"
        out.print(
            plain(traceback_text(ending.error, with_ours=in_full).rstrip() + hint), soft_wrap=True
        )
    if is_finding:
        recording.add_finding(finding)


def _look_further(recording: Recording, out: Console, unoptimized: bool) -> None:
    """The script found its own result wrong, and no check of ours says why."""
    from gpulearn.device.emulated import current_device
    from gpulearn.session.likely_cause import likely_cause

    if finding := likely_cause(recording, current_device().memory):
        recording.add_finding(finding)
    if not unoptimized and any(it.language == "cuda" for it in recording.kernels):
        tip = "If a result was wrong, try --unoptimized. It finds mistakes that compilers hide."
        out.print("", plain(tip, "dim"), sep="\n", soft_wrap=True)


def _output(path: Path | None, script: str, option: str) -> Path | None:
    """Refused now, not after a long run. It is made absolute, as the script may change folder."""
    if path is None:
        return None
    if path.exists() and not (path.is_file() or path.is_dir()):  # such as /dev/stdout
        return path.absolute()
    path = path.resolve()
    if path.is_dir():
        raise UsageError(f"{option} needs a file's name, and {path} is a folder")
    if path.exists() and (
        path == Path(script).resolve() or path.suffix in (".py", ".ipynb", ".cu")
    ):
        raise UsageError(f"{option} would overwrite {path}. Give it a file of its own.")
    folder = next(parent for parent in path.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"{option} cannot write in {folder}")
    return path


def _write(path: Path, text: str) -> None:
    data = text.encode(errors="replace")
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)
        else:
            write_atomically(path, data)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
