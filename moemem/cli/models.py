"""`moemem models`."""

import click

from moemem.api.catalog import models
from moemem.cli.output import finish, json_option
from moemem.report.catalog import render_models


@click.command()
@click.argument("word", default="")
@json_option
def command(word: str, as_json: bool) -> None:
    """List the models that need no network, or those whose id holds WORD."""
    finish(models(word), render_models, as_json=as_json)
