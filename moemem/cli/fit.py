"""`moemem fit`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from moemem.api.fit import fit
from moemem.cli.options import (
    as_if_option,
    concurrency_option,
    engine_option,
    engine_version_option,
    gpu_options,
    input_len_option,
    memory_used_option,
    output_len_option,
    rank_option,
)
from moemem.cli.output import finish, format_option, html_option, json_option
from moemem.cli.serve import LaunchCommand
from moemem.report.fit import render


@click.command(cls=LaunchCommand, short_help="Say whether a command starts, and what to change.")
@click.argument("model")
@gpu_options("this machine's card")
@memory_used_option
@engine_option
@engine_version_option
@concurrency_option
@input_len_option
@output_len_option
@as_if_option
@rank_option
@click.option("--all-terms", is_flag=True, help="Give each small term of the budget its own row.")
@html_option
@format_option
@json_option
def command(
    all_terms: bool, as_json: bool, markup: str | None, html: Path | None, **request: Any
) -> None:
    """Say whether a vLLM or SGLang command starts, what it holds, and what to change.

    MODEL is a Hub id or URL, a folder, a config.json or a spec file. Or paste the whole command:
    moemem fit --gpu H200 -- vllm serve MODEL ...
    """
    finish(
        fit(**request),
        partial(render, all_terms=all_terms),
        as_json=as_json,
        markup=markup,
        html=html,
    )
