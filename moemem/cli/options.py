"""The options of a deployment and its workload, which several commands share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from moemem.api.estimate import AS_IF_FORMATS
from moemem.cli.output import warn
from moemem.hardware import is_same_card
from moemem.results import ENGINE_TITLES

CommandT = TypeVar("CommandT", bound=Callable[..., Any])

engine_option = click.option(
    "--engine",
    type=click.Choice(list(ENGINE_TITLES)),
    help="Whose flags and rules apply. Default: what a command or a log shows, or else vllm.",
)
engine_version_option = click.option(
    "--engine-version",
    metavar="VERSION",
    help="The engine's release, such as 0.29.0. Default: a pasted image's tag, or the newest.",
)
rank_option = click.option(
    "--rank", type=int, metavar="N", help="Show this GPU. Default: the one with the least room."
)
as_if_option = click.option(
    "--as-if",
    type=click.Choice(AS_IF_FORMATS),
    help="Size the checkpoint as if it had been published in this format.",
)
concurrency_option = click.option(
    "--concurrency",
    type=int,
    default=1,
    metavar="N",
    help="Require room for this many requests at once: typical ones, or else of full length.",
)
input_len_option = click.option(
    "--input-len", metavar="N", help="The prompt of a typical request, such as 8K."
)
output_len_option = click.option(
    "--output-len", metavar="N", help="Its answer. With both lengths, speed is estimated."
)
memory_used_option = click.option(
    "--gpu-memory-used",
    metavar="GIB",
    help="What a display or another process already holds on each GPU.",
)


def _last_gpu(ctx: click.Context, _option: click.Parameter, names: Sequence[str]) -> str | None:
    """A later one wins, so that a remedy's flags can be appended."""
    if len(names) > 1 and not ctx.resilient_parsing:
        for name in (name for name in names[:-1] if not is_same_card(name, names[-1])):
            warn(f"--gpu {name} is dropped, since the later --gpu {names[-1]} wins.")
    return names[-1] if names else None


def gpu_options(default: str) -> Callable[[CommandT], CommandT]:
    """`--gpu` and `--gpu-memory`. `default` tells what the command does without `--gpu`."""
    name = click.option(
        "--gpu",
        multiple=True,
        callback=_last_gpu,
        metavar="NAME",
        help=f"Such as H100, 8xH200 or p5.48xlarge. Default: {default}.",
    )
    memory = click.option("--gpu-memory", metavar="GIB", help="Override one GPU's total memory.")
    return lambda command: name(memory(command))
