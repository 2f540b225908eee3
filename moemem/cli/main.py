"""The `moemem` command."""

from importlib import import_module
from typing import Any

import click

from moemem import __version__
from moemem.errors import MoememError
from moemem.report.text import printable

COMMANDS = ("estimate", "fit", "plan", "check", "audit", "verify", "models", "gpus", "spec")


class _Commands(click.Group):
    """Imports only the command that runs: `moemem/cli/NAME.py` holds it as `command`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"moemem.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except MoememError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            ctx.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="moemem")
def main() -> None:
    """How much GPU memory a Mixture-of-Experts model takes when vLLM serves it.

    \b
    Exit status: 0 answered, fits or matches; 1 does not fit, refused or differs;
    2 bad input, or something that moemem cannot handle; 3 tight.
    """
