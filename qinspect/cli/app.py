"""The table of commands. Each command imports what it needs when it runs, so that `--help` loads nothing heavy."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from qinspect import __version__
from qinspect.cli.check import check
from qinspect.cli.diff import diff
from qinspect.cli.extract import extract
from qinspect.cli.fix import fix
from qinspect.cli.report import report
from qinspect.cli.rule import rule
from qinspect.cli.samples import samples
from qinspect.cli.selftest import selftest
from qinspect.cli.terminal import emit
from qinspect.cli.ui import ui


class _OpensUi(TyperGroup):
    """Reads `qinspect MODEL` as `qinspect ui MODEL`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args = _with_output_kinds(args)
        first = args[0] if args else ""
        own = first in self.commands or any(first in option.opts for option in self.get_params(ctx))
        typo = first.isalpha() and not Path(first).exists() and get_close_matches(first, self.commands)
        completing = ctx.resilient_parsing and not args
        return super().parse_args(ctx, args if own or typo or completing else ["ui", *args])


def _with_output_kinds(args: list[str]) -> list[str]:
    """The arguments with `--output NAME=KIND` spelled `--output-kind`, since `--output` also names a file to write."""
    spelled = list(args)
    for index, word in enumerate(args):
        flag, equals, value = word.partition("=")
        given = value if equals else "".join(args[index + 1 : index + 2])
        if flag == "--output" and re.fullmatch(r".+=[A-Za-z]+", given):  # a file's name would end in a suffix
            spelled[index] = f"--output-kind{equals}{value}"
    return spelled


app = typer.Typer(
    cls=_OpensUi,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    subcommand_metavar="[MODEL | COMMAND ...]",
)
for command in (ui, report, check, diff, fix, extract, rule, samples, selftest):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        emit(f"qinspect {__version__}\n")
        raise typer.Exit


@app.callback()
def _qinspect(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Find, explain and repair the faults of a quantized neural network.

    `qinspect MODEL` opens a model in the terminal UI, and `qinspect` alone opens a sample.

    Exit status: 0 passed, 1 failing findings, 2 could not do the job.
    """
