"""The site's page of commands follows the program."""

from typing import Annotated

import typer

from gpulearn.cli import main, manual


def test_every_command_and_option_is_listed():
    page = manual.on_page_markdown(f"# Commands\n{manual.MARK}\n")
    for name, command in typer.main.get_command(main.app).commands.items():
        section = page.partition(f"\n## gpulearn {name}\n")[2].partition("\n## ")[0]
        assert bool(section) != command.hidden, name
        flags = [
            option for p in command.params if not p.hidden for option in p.opts if option[0] == "-"
        ]
        assert [flag for flag in flags if section and flag not in section] == []


def test_groups_defaults_and_awkward_help():
    app, group = typer.Typer(add_completion=False), typer.Typer(help="Several.")
    app.add_typer(group, name="many")

    @group.command()
    def one(
        file: str,
        size: Annotated[int, typer.Option(metavar="N", help="A <size> | `a<b`.")] = 0,
        secret: Annotated[bool, typer.Option(hidden=True)] = False,
    ):
        """Does one."""

    page = manual.commands_markdown(app, "tool")
    assert "### tool many one\n\n```text\ntool many one [OPTION]... FILE\n```\n\nDoes one." in page
    assert "| `--size N` | A &lt;size&gt; &#124; `a<b`. By default, `0`. |" in page
    assert "secret" not in page
