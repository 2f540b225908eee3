"""`moemem check`."""

import click

from moemem.api.check import check
from moemem.cli.output import finish, format_option, json_option
from moemem.report.check import render


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(readable=False))
@click.option("--gpu", metavar="NAME", help="The card of deployments whose file names none.")
@click.option(
    "--engine-version",
    metavar="VERSION",
    help="Judge every deployment on this vLLM release, and show what moves.",
)
@format_option
@json_option
def command(files: tuple[str, ...], as_json: bool, markup: str | None, **given: str | None) -> None:
    """Run `fit` on every deployment in FILES, and exit on the worst.

    A file is a deployments.yaml, a Kubernetes manifest or a Compose file.
    """
    finish(check(*files, **given), render, as_json=as_json, markup=markup)
