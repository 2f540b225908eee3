"""`moemem audit`."""

import sys
from typing import Any

import click

from moemem.api.audit import audit
from moemem.cli.options import engine_option, gpu_options
from moemem.cli.output import finish, format_option, json_option
from moemem.cli.serve import ServeCommand
from moemem.report.audit import render


class _AuditCommand(ServeCommand):
    input_names_engine = True


@click.command(cls=_AuditCommand, short_help="Explain a start-up log, beside the prediction.")
@click.argument("log", default="-", type=click.Path(allow_dash=True, readable=False))
@click.option("--model", metavar="MODEL", help="An id, folder or config. Default: the log's.")
@gpu_options("the log's")
@engine_option
@click.option("--engine-version", metavar="VERSION", help="Such as 0.29.0. Default: the log's.")
@format_option
@json_option
def command(log: str, as_json: bool, markup: str | None, **given: Any) -> None:
    """Set an engine's start-up log beside the prediction, and explain a failed start.

    LOG may be gzipped; without it, standard input is read. Options and its flags fill in what the
    log leaves out, and win over what it says.
    """
    if log == "-" and sys.stdin and sys.stdin.isatty():
        raise click.UsageError("Name a log file, or pipe one in.")
    finish(audit(log, **given), render, as_json=as_json, markup=markup)
