"""How a command takes an engine's flags beside its own options."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from moemem.api.inputs import default_syntax, only_launch, require_gpus
from moemem.cli.output import warn
from moemem.errors import InputError
from moemem.launch import Launch, Syntax
from moemem.launch.command import Command, one_model, require_engine
from moemem.redact import redact
from moemem.results import ENGINE_TITLES

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_Split = tuple[list[str], list[str], list[str]]  # own options, positional words, the engine's flags


class ServeCommand(click.Command):
    """Takes any of the engine's flags in any place, or a pasted command after `--`.

    The callback gets `flags` and `environment` beside its own parameters. A model that is named by
    `--model`, `--config` or the pasted command is the default of its parameter `model` or `models`.
    """

    ignore_unknown_options = True
    engine_option_name = "--engine"
    input_names_engine = False  # as a log does, which is read only after the flags

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # the shell is completing an unfinished line
            return super().parse_args(ctx, args)
        before, pasted = _around_the_dashes(args)
        engine = self._named_engine(args)
        syntax = default_syntax(engine)
        commands = _pasted_commands(pasted, syntax) if pasted else []
        require_engine(commands, engine)
        if commands or engine:
            syntax = commands[0].syntax if commands else syntax
            own, positionals, flags = self._split(ctx, before, syntax)
        else:
            syntax, (own, positionals, flags) = self._split_for_any_engine(ctx, before)
        if len(positionals) > 1 and all(parameter.nargs == 1 for parameter in self.params):
            stray = redact(positionals[1])[:60]
            raise InputError(f"{stray!r} is not expected here. Put `--` before a pasted command.")
        for named in syntax.split_models(flags)[0]:
            one_model([*positionals[:1], named])
        launches: list[Launch] = []
        trailing_options: list[str] = []
        for command in commands or [Command(syntax, [], os.environ)]:
            trailing_options, models, pasted_flags = self._split(ctx, command.words, syntax)
            launches.append(command._replace(words=[*models, *flags, *pasted_flags]).launch())
        require_gpus(launches)
        ctx.obj, ctx.default_map = launches, self._defaults(launches[0])
        return super().parse_args(ctx, [*own, *trailing_options, "--", *positionals])

    def invoke(self, ctx: click.Context) -> Any:
        assert self.callback
        launch = only_launch(ctx.obj)
        for sentence in launch.unread:
            warn(sentence)
        return self.callback(**ctx.params, flags=list(launch.flags), environment=launch.variables)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        syntax = default_syntax(self._named_engine(["--engine", str(ctx.params.get("engine"))]))
        flags = syntax.flag_names(incomplete) if len(incomplete) > len("--") else []
        return [*super().shell_complete(ctx, incomplete), *map(CompletionItem, flags)]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_options(ctx, formatter)
        for syntax in default_syntax().all_syntaxes():
            with formatter.section(f"Every `{' '.join(syntax.program)}` flag is taken, such as"):
                formatter.write_dl(syntax.common_flags)

    def _named_engine(self, args: Sequence[str]) -> str | None:
        """It decides how the other words are split, so it is read first. Click checks its value."""
        option = self.engine_option_name
        given = (
            after if word == option else word.removeprefix(f"{option}=")
            for word, after in pairwise([*args, ""])
            if word.partition("=")[0] == option
        )
        return next((name for name in reversed([*given]) if name in ENGINE_TITLES), None)

    def _split_for_any_engine(
        self, ctx: click.Context, words: Sequence[str]
    ) -> tuple[Syntax, _Split]:
        """As the default engine's flags. Where they are another's, the error says so."""
        default = default_syntax()
        try:
            return default, self._split(ctx, words, default)
        except InputError as error:
            for other in default.all_syntaxes():
                with suppress(InputError):
                    split = self._split(ctx, words, other)
                    break
            else:
                raise
            if self.input_names_engine:
                return other, split
            option = f"{self.engine_option_name} {other.engine}"
            raise InputError(f"{error} For {other.title}'s flags, add {option}.") from None

    def _split(self, ctx: click.Context, words: Sequence[str], syntax: Syntax) -> _Split:
        options = {
            name: option
            for option in self.get_params(ctx)
            if isinstance(option, click.Option)
            for name in (*option.opts, *option.secondary_opts)
        }
        own: list[str] = []
        runs: list[list[str]] = [[]]  # an own option ends the list of values before it
        rest = iter(self._spelled_out(words))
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
            *(syntax.split_positionals(run, options) for run in runs), strict=True
        )
        return own, list(chain(*positionals)), list(chain(*flags))

    def _spelled_out(self, words: Sequence[str]) -> Sequence[str]:
        """A command may take one of its options for the short form of an engine's flag."""
        return words

    def _defaults(self, launch: Launch) -> dict[str, Any]:
        """What the launch says of a command's own parameters, which the user's words win over."""
        models = [launch.model] if launch.model else None
        known = {"model": launch.model, "models": models, "engine_version": launch.version}
        return {name: value for name, value in known.items() if value}


class LaunchCommand(ServeCommand):
    """Its callback gets all that was read of the command, as its parameter `model`."""

    def invoke(self, ctx: click.Context) -> Any:
        assert self.callback
        launches: list[Launch] = ctx.obj
        if ctx.get_parameter_source("model") is ParameterSource.COMMANDLINE:
            launches = [launch._replace(model=ctx.params["model"]) for launch in launches]
        return self.callback(**ctx.params | {"model": tuple(launches)})

    def _defaults(self, launch: Launch) -> dict[str, Any]:
        return {"model": launch.model} if launch.model else {}


def _pasted_commands(words: Sequence[str], syntax: Syntax) -> list[Command]:
    from moemem.launch.devices import CUDA_DEVICES
    from moemem.launch.pasted import read_branches

    # The GPUs that this shell sees say nothing of the machine that the command is meant for.
    variables = {name: text for name, text in os.environ.items() if name != CUDA_DEVICES}
    return read_branches(words, variables, syntax)


def _around_the_dashes(args: list[str]) -> tuple[list[str], list[str]]:
    """Our own arguments and the pasted command. One such as `vllm serve` needs no `--`."""
    for index, word in enumerate(args):
        if word == "--":
            before, rest = args[:index], args[index + 1 :]
            return (before + rest, []) if rest and rest[0].startswith("-") else (before, rest)
        match " ".join(args[index : index + 2]).split():
            case [name, "serve", *_] if name in ENGINE_TITLES:
                return args[:index], args[index:]
    return args, []
