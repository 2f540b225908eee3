"""`moemem spec`."""

import click

from moemem.api.catalog import spec_text


@click.command()
@click.argument("model")
@click.option("--id", "name", metavar="ID", help="The name to record. Default: MODEL.")
@click.option("--revision", metavar="NAME", help="A branch, tag or commit on the Hub.")
def command(model: str, name: str | None, revision: str | None) -> None:
    """Print a model's spec file, to edit or to bundle."""
    click.echo(spec_text(model, revision=revision, name=name), nl=False)
