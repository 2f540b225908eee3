"""`moemem plan`."""

from typing import Any

import click

from moemem.api.plan import plan
from moemem.cli.fit import concurrency_option
from moemem.cli.output import finish, json_option
from moemem.cli.serve import ServeCommand, engine_version_option
from moemem.report.plan import render


@click.command(cls=ServeCommand)
@click.argument("model")
@click.option(
    "--gpu", multiple=True, metavar="NAME", help="Search this kind; repeat for more. Default: all."
)
@click.option("--gpus", type=int, metavar="N", help="Use at most this many. Default: 64.")
@engine_version_option
@concurrency_option
@json_option
def command(as_json: bool, **request: Any) -> None:
    """List the smallest deployments that fit, ranked by memory.

    It searches kinds and counts of GPU, TP, DP, EP, PP and the KV dtype, for the context of
    --max-model-len. It does not predict speed.
    """
    finish(plan(**request), render, as_json=as_json)
