"""How every command ends: print the result, then exit with its status."""

from collections.abc import Callable
from typing import NoReturn, TypeVar

import click

from moemem.api.results import Result
from moemem.report.text import printable

ResultT = TypeVar("ResultT", bound=Result)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def finish(result: ResultT, render: Callable[[ResultT], str], *, as_json: bool) -> NoReturn:
    click.echo(result.model_dump_json(indent=2) if as_json else printable(render(result)))
    for warning in result.warnings:
        click.echo(f"Warning: {printable(warning)}", err=True)
    raise SystemExit(result.exit_status)
