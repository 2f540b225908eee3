"""`moemem models`."""

import sys
import time
from collections.abc import Iterator, Sequence

import click

from moemem.api.models import models
from moemem.cli.output import finish, json_option
from moemem.report.catalog import render_models

_PATIENCE_SECONDS = 1


@click.command(short_help="List the bundled models, or those that your GPUs run.")
@click.argument("word", default="")
@click.option("--gpu", metavar="NAME", help="Only those that run on this, such as 2xRTX-3090.")
@click.option("--engine-version", metavar="VERSION", help="Of vLLM. Default: the newest known.")
@json_option
def command(word: str, gpu: str | None, engine_version: str | None, as_json: bool) -> None:
    """List the models that need no network, or those whose id holds WORD."""
    result = models(word, gpu=gpu, engine_version=engine_version, progress=_with_progress)
    finish(result, render_models, as_json=as_json)


def _with_progress(names: Sequence[str]) -> Iterator[str]:
    """A terminal gets a bar for those that are left once the search has taken a while."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for done, name in enumerate(names):
        if time.monotonic() > deadline and sys.stderr.isatty():
            with click.progressbar(names[done:], label="Trying models", file=sys.stderr) as rest:
                yield from rest
            return
        yield name
