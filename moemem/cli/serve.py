"""How a command takes `vllm serve` flags beside its own options."""

import os
from collections.abc import Callable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

import click

from moemem.api import launch
from moemem.errors import InputError
from moemem.redact import redact
from moemem.report.text import printable

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

CommandT = TypeVar("CommandT", bound=Callable[..., Any])

_COMMON_FLAGS = (
    ("-tp, -dp, -pp N", "Tensor, data and pipeline parallel size."),
    ("-ep, --enable-expert-parallel", "Give each GPU whole experts."),
    ("-q, --quantization NAME", "Quantize while loading, such as fp8."),
    ("--max-model-len N", "Context length: 8192, 32k, 32K or auto."),
    ("--max-num-seqs N", "Requests in one batch."),
    ("--max-num-batched-tokens N", "Tokens in one batch."),
    ("--gpu-memory-utilization F", "The share of each GPU that vLLM takes."),
    ("--kv-cache-dtype NAME", "Such as fp8."),
    ("--enforce-eager", "Capture no CUDA graphs."),
    ("--moe-backend NAME", "The experts' kernel."),
    ("--speculative-config JSON", "MTP, EAGLE3 and other drafts."),
    ("--hf-overrides JSON", "Change the model's config."),
    ("--revision NAME", "A branch, tag or commit on the Hub."),
    ("--config FILE", "Read flags from a YAML file."),
    ("-- vllm serve ...", "A whole command, pasted as it is."),
)

engine_version_option = click.option(
    "--engine-version",
    metavar="VERSION",
    help="The vLLM release, such as 0.29.0. Default: a pasted image's tag, or the newest known.",
)
rank_option = click.option(
    "--rank", type=int, metavar="N", help="Show this GPU. Default: the one with the least room."
)


def gpu_options(default: str) -> Callable[[CommandT], CommandT]:
    """`--gpu` and `--gpu-memory`. `default` tells what the command does without `--gpu`."""
    name = click.option(
        "--gpu", metavar="NAME", help=f"Such as H100 or 8xH200. Default: {default}."
    )
    memory = click.option("--gpu-memory", metavar="GIB", help="Override one GPU's total memory.")
    return lambda command: name(memory(command))


class ServeCommand(click.Command):
    """Takes any `vllm serve` flag in any place, or a pasted command after `--`.

    The callback gets `flags` and `environment` beside its own parameters. A model that is named by
    `--model`, `--config` or the pasted command goes to its parameter `model` or `models`.
    """

    ignore_unknown_options = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # the shell is completing an unfinished line
            return super().parse_args(ctx, args)
        before, pasted = _around_the_dashes(args)
        own, positionals, flags = self._split(ctx, before)
        if pasted:
            command = launch.pasted_launch(pasted)
            appended, models, pasted_flags = self._split(ctx, command.words)
            own += appended
            request = launch.request_from_launch(
                command._replace(words=[*models, *flags, *pasted_flags])
            )
            if lack := launch.lack_of_gpus(request):
                raise InputError(f"{lack} Change the layout, --gpus or CUDA_VISIBLE_DEVICES.")
        else:
            request = launch.request_from_words(flags, os.environ)

        parameters = {parameter.name: parameter for parameter in self.params}
        if request.engine_version and "engine_version" in parameters:
            own = ["--engine-version", request.engine_version, *own]
        if request.model and isinstance(parameters.get("model"), click.Option):
            own = ["--model", request.model, *own]
        elif request.model and not positionals:
            positionals = [request.model]
        if len(positionals) > 1 and "models" not in parameters:
            stray = redact(positionals[1])[:60]
            raise InputError(f"{stray!r} is not expected here. Put `--` before a pasted command.")
        for warning in request.warnings:
            click.echo(f"Warning: {printable(warning)}", err=True)

        rest = super().parse_args(ctx, [*own, "--", *positionals])
        ctx.params.update(flags=request.flags, environment=request.environment)
        return rest

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        flags = launch.flag_names(incomplete) if len(incomplete) > len("--") else []
        return [*super().shell_complete(ctx, incomplete), *map(CompletionItem, flags)]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_options(ctx, formatter)
        with formatter.section("Every `vllm serve` flag is taken, such as"):
            formatter.write_dl(_COMMON_FLAGS)

    def _split(
        self, ctx: click.Context, words: Sequence[str]
    ) -> tuple[list[str], list[str], list[str]]:
        """This command's own options, the positional words, and vLLM's flags."""
        options = {
            name: option
            for option in self.get_params(ctx)
            if isinstance(option, click.Option)
            for name in (*option.opts, *option.secondary_opts)
        }
        own: list[str] = []
        runs: list[list[str]] = [[]]  # an own option ends the list of values before it
        rest = iter(words)
        for word in rest:
            spelling, equals, value = word.partition("=")
            if option := options.get(name := spelling.replace("_", "-")):
                own.append(name + equals + value)
                if not (option.is_flag or equals):
                    if (following := next(rest, None)) is None:
                        raise InputError(f"There is no value after {name}.")
                    own.append(following)
                runs.append([])
            else:
                runs[-1].append(word)
        positionals, flags = zip(
            *(launch.split_positionals(run, options) for run in runs), strict=True
        )
        return own, list(chain(*positionals)), list(chain(*flags))


def _around_the_dashes(args: list[str]) -> tuple[list[str], list[str]]:
    """Our own arguments and the pasted command. One that starts `vllm serve` needs no `--`."""
    for index, word in enumerate(args):
        if word == "--":
            before, rest = args[:index], args[index + 1 :]
            return (before + rest, []) if rest and rest[0].startswith("-") else (before, rest)
        if " ".join(args[index : index + 2]).split()[:2] == ["vllm", "serve"]:
            return args[:index], args[index:]
    return args, []
