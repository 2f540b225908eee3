"""`moemem verify`."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, get_args

import click

from moemem.api.verify import verify
from moemem.api.verify_results import Backend
from moemem.cli.output import finish, json_option
from moemem.cli.serve import ServeCommand
from moemem.report.verify import render

LayerT = TypeVar("LayerT")


@click.command("verify", cls=ServeCommand)
@click.argument("models", nargs=-1, metavar="[MODEL]...")
@click.option("--gpu", is_flag=True, help="Allocate on this machine's GPU, not the meta device.")
@click.option("--all-layers", is_flag=True, help="Hold every MoE layer, not one of each shape.")
@click.option(
    "--backend",
    type=click.Choice(get_args(Backend)),
    help="Whose layers to build. Default: transformers', and with --gpu vLLM's too.",
)
@click.option("--rank", type=int, default=0, metavar="N", help="The GPU to stand for. Default: 0.")
@click.option(
    "--engine-version",
    metavar="VERSION",
    help="The vLLM release to predict for. Default: the installed one.",
)
@json_option
def command(models: tuple[str, ...], as_json: bool, **request: Any) -> None:
    """Check the prediction against real MoE layers.

    With no MODEL, checks a built-in set, gated and non-gated. A 16-bit model is checked
    with --quantization fp8 unless a flag names another.
    """
    progress = _progress_bar if request["all_layers"] else iter
    finish(verify(*models, progress=progress, **request), render, as_json=as_json)


def _progress_bar(layers: Sequence[LayerT]) -> Iterator[LayerT]:
    with click.progressbar(
        layers, label="Allocating layers", show_pos=True, file=sys.stderr
    ) as bar:
        yield from bar
