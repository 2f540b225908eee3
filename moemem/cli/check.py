"""`moemem check`."""

import click

from moemem.api.check import check
from moemem.cli.options import engine_option
from moemem.cli.output import finish, format_option, json_option
from moemem.report.check import render


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(readable=False, allow_dash=True))
@click.option("--gpu", metavar="NAME", help="The card of deployments whose file names none.")
@engine_option
@click.option(
    "--engine-version",
    metavar="VERSION",
    help="Judge the engine's deployments on this release, and show what moves.",
)
@format_option
@json_option
def command(files: tuple[str, ...], as_json: bool, markup: str | None, **given: str | None) -> None:
    """Run `fit` on every deployment in FILES, and exit on the worst.

    A file is a deployments.yaml, Kubernetes manifests, a Compose file, a systemd unit, a script, a
    Ray Serve config or production-stack's values. A folder is searched, and - is standard input.
    """
    finish(check(*files, **given), render, as_json=as_json, markup=markup)
