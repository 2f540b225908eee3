"""`moemem estimate`."""

from functools import partial
from typing import Any

import click

from moemem.api.estimate import estimate
from moemem.api.inputs import ASSUMED_GPU
from moemem.cli.options import (
    as_if_option,
    engine_option,
    engine_version_option,
    gpu_options,
    rank_option,
)
from moemem.cli.output import finish, format_option, json_option
from moemem.cli.serve import LaunchCommand
from moemem.report.estimate import render


@click.command(cls=LaunchCommand)
@click.argument("model")
@gpu_options(ASSUMED_GPU)
@engine_option
@engine_version_option
@rank_option
@as_if_option
@click.option("--per-layer", is_flag=True, help="Show every MoE layer, and not one of each kind.")
@format_option
@json_option
def command(per_layer: bool, as_json: bool, markup: str | None, **request: Any) -> None:
    """Size one GPU's weights, tensor by tensor.

    MODEL is a Hub id or URL, a folder, a config.json or a spec file.
    """
    finish(
        estimate(**request), partial(render, per_layer=per_layer), as_json=as_json, markup=markup
    )
