"""`moemem plan`."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import click

from moemem.api.fit import fit
from moemem.api.plan import plan
from moemem.cli.options import (
    as_if_option,
    concurrency_option,
    engine_option,
    engine_version_option,
    input_len_option,
    memory_used_option,
    output_len_option,
)
from moemem.cli.output import finish, format_option, html_option, json_option
from moemem.cli.serve import LaunchCommand
from moemem.report.plan import render
from moemem.results.fit import FitResult
from moemem.results.plan import Plan

_ONLY_OF_PLAN = {"gpu", "gpus", "max_tpot_ms", "price", "keep_layout"}
_SHARE = re.compile(r"--gpu[-_]memory[= ](0?\.\d+|1(\.0*)?) ")


class _PlanCommand(LaunchCommand):
    def _spelled_out(self, words: Sequence[str]) -> Sequence[str]:
        """`--gpu-memory 0.9` is short for the utilization here, since no card is so small."""
        return [
            word.replace("memory", "memory-utilization")
            if _SHARE.match(f"{word} {after} ")
            else word
            for word, after in pairwise([*words, ""])
        ]


@click.command(cls=_PlanCommand, short_help="Find the fewest GPUs that serve a workload.")
@click.argument("model")
@click.option(
    "--gpu", multiple=True, metavar="NAME", help="Search this kind; repeat for more. Default: all."
)
@click.option("--gpus", type=int, metavar="N", help="Use at most this many. Default: 64.")
@click.option("--gpu-memory", metavar="GIB", help="Override the total memory of the one --gpu.")
@memory_used_option
@engine_option
@engine_version_option
@concurrency_option
@input_len_option
@output_len_option
@click.option("--max-tpot-ms", type=float, metavar="MS", help="The most time per output token.")
@click.option(
    "--price",
    multiple=True,
    metavar="GPU=PER_HOUR",
    help="Rank by cost, such as H200=3.5; repeat for more.",
)
@click.option(
    "--keep-layout",
    is_flag=True,
    help="Keep the layout flags that are given. With -pp 1, it forbids PP.",
)
@as_if_option
@html_option
@format_option
@json_option
def command(as_json: bool, markup: str | None, html: Path | None, **request: Any) -> None:
    """Find the fewest GPUs of each kind that serve a workload, and the commands to run.

    It searches layouts, copies of a server, the batch and sequence limits and the KV dtype. Any
    other flag that you give is kept. --input-len and --output-len add speed.
    """
    result = plan(**request)
    first = _fit_of(result.plans[0], request) if result.plans and (html or markup) else None
    finish(result, partial(render, first=first), as_json=as_json, markup=markup, html=html)


def _fit_of(chosen: Plan, request: dict[str, Any]) -> FitResult:
    _, gpu, *serve_flags = chosen.flags  # they open with --gpu NAME
    shared = {name: request[name] for name in request.keys() - _ONLY_OF_PLAN}
    if chosen.copies > 1:  # and go on with --concurrency N
        _, share, *serve_flags = serve_flags
        shared["concurrency"] = int(share)
    return fit(gpu=gpu, flags=serve_flags, **shared)
