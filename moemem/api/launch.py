"""What a command line or a container asks of vLLM: a model, flags, variables and a version."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from moemem.api.deployment import with_config_file
from moemem.engine.flags.reading import relevant_variables
from moemem.engine.flags.words import split_arguments
from moemem.errors import InputError
from moemem.redact import redact

if TYPE_CHECKING:
    from moemem.engine.command.reading import Launch


class Request(NamedTuple):
    model: str | None
    flags: list[str]  # without the model, and with the file of --config spelled out
    environment: dict[str, str]
    engine_version: str | None = None
    warnings: tuple[str, ...] = ()


def split_positionals(
    words: Sequence[str], other_names: Iterable[str] = ()
) -> tuple[list[str], list[str]]:
    """The words that belong to no vLLM flag, and the rest."""
    positionals: list[str] = []
    flags: list[str] = []
    for argument in split_arguments(words, other_names):
        (positionals if argument.is_positional else flags).extend(argument.words)
    return positionals, flags


def request_from_words(words: Sequence[str], environment: Mapping[str, str]) -> Request:
    """`words` follow `vllm serve`. The model is the positional, `--model`, or the file's."""
    positionals, flags = split_positionals(words)
    if len(positionals) > 1:
        stray = redact(positionals[1])[:60]
        raise InputError(f"{stray!r} is neither the model, a flag nor the value of one.")
    arguments = list(split_arguments(with_config_file(flags)))
    models = [str(argument.value) for argument in arguments if argument.name == "model"]
    flags = [word for argument in arguments if argument.name != "model" for word in argument.words]
    model = next(reversed(models + positionals), None)
    return Request(model, flags, relevant_variables(environment))


def request_from_launch(launch: "Launch", folder: str = "") -> Request:
    """A path inside a container is followed to the host, where it counts from `folder`."""
    container = launch.container
    if container is None:
        return request_from_words(launch.words, launch.environment)

    def on_host(path: str) -> str:
        host = container.host_path(path)
        return path if host == path else os.path.join(folder, os.path.expanduser(host))

    words: list[str] = []
    for argument in split_arguments(launch.words):
        is_config = argument.name == "config"
        words += ["--config", on_host(str(argument.value))] if is_config else argument.words
    request = request_from_words(words, launch.environment)
    return request._replace(
        model=request.model and on_host(request.model),
        engine_version=container.engine_version,
        warnings=tuple(f"Variables from {source} were not read." for source in container.unread),
    )


def pasted_launch(words: Sequence[str]) -> "Launch":
    from moemem.engine.command.reading import read_pasted

    return read_pasted(words, os.environ)
