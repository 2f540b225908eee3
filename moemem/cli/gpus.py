"""`moemem gpus`."""

import click

from moemem.api.catalog import gpus
from moemem.cli.output import finish, json_option
from moemem.report.catalog import render_gpus


@click.command()
@json_option
def command(as_json: bool) -> None:
    """List the GPUs that --gpu takes."""
    finish(gpus(), render_gpus, as_json=as_json)
