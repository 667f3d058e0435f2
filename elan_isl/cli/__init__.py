"""The command line: a thin layer over the public functions of `elan_isl`.

No module of this package imports a large library at import time, so that `--help` responds immediately.
"""

import io
import os
import sys
from typing import Any

import click

import elan_isl
from elan_isl.cli.commands import COMMAND_SECTIONS

COMMANDS = [command for commands in COMMAND_SECTIONS.values() for command in commands]
MAX_SHORT_HELP_LENGTH = 120


class _SectionedGroup(click.Group):
    """A command group whose help lists the commands under the headings of `COMMAND_SECTIONS`."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        # On Windows, click would expand "Signer[4].eaf" to "Signer4.eaf". The library expands patterns itself.
        return super().main(*args, **kwargs, windows_expand_args=False)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Windows shells do not expand the home directory.
        arguments = [os.path.expanduser(text) if text.startswith(("~/", "~\\")) else text for text in args]  # noqa: PTH111
        return super().parse_args(ctx, arguments)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        name_width = max(map(len, self.commands))
        for heading, commands in COMMAND_SECTIONS.items():
            rows = [
                (str(command.name).ljust(name_width), command.get_short_help_str(MAX_SHORT_HELP_LENGTH))
                for command in commands
            ]
            with formatter.section(heading):
                formatter.write_dl(rows)


@click.group(cls=_SectionedGroup, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(elan_isl.__version__, prog_name="elan-isl")
def main() -> None:
    """Suggest sign-language glosses for the spans of ELAN files. Nothing leaves your own computers."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding cannot represent must not raise UnicodeEncodeError.
        sys.stdout.reconfigure(errors="backslashreplace")
