"""What a command line or a container asks of vLLM: a model, flags, variables and a version."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from moemem.api.deployment import ReadConfig, read_config, with_config_file
from moemem.engine.flags.catalog import flag_names
from moemem.engine.flags.reading import relevant_variables
from moemem.engine.flags.words import split_arguments, split_positionals
from moemem.errors import InputError
from moemem.redact import redact

if TYPE_CHECKING:
    from moemem.engine.command.reading import Launch

__all__ = [
    "Request",
    "flag_names",
    "pasted_launch",
    "request_from_launch",
    "request_from_words",
    "split_positionals",
]


class Request(NamedTuple):
    model: str | None
    flags: list[str]  # without the model, and with the file of --config spelled out
    environment: dict[str, str]
    engine_version: str | None = None
    warnings: tuple[str, ...] = ()


def request_from_words(
    words: Sequence[str], environment: Mapping[str, str], read_config: ReadConfig = read_config
) -> Request:
    """`words` follow `vllm serve`. The model is the positional, `--model`, or the file's."""
    positionals, flags = split_positionals(words)
    if len(positionals) > 1:
        stray = redact(positionals[1])[:60]
        raise InputError(f"{stray!r} is neither the model, a flag nor the value of one.")
    arguments = list(split_arguments(with_config_file(flags, read_config)))
    models = [str(argument.value) for argument in arguments if argument.name == "model"]
    flags = [word for argument in arguments if argument.name != "model" for word in argument.words]
    named = positionals or models
    return Request(named[-1] if named else None, flags, relevant_variables(environment))


def request_from_launch(launch: "Launch", folder: Path = Path()) -> Request:
    """A path inside a container is followed to the host, and a relative one starts at `folder`."""
    container = launch.container

    def on_host(path: str) -> str:
        return os.path.join(
            folder, os.path.expanduser(container.host_path(path) if container else path)
        )

    def read_mounted_config(path: str) -> list[Any]:
        if container and path in container.files:
            return read_config(path, container.files[path])
        return read_config(on_host(path))

    request = request_from_words(launch.words, launch.environment, read_mounted_config)
    if request.model and os.path.exists(on_host(request.model)):
        request = request._replace(model=os.path.normpath(on_host(request.model)))
    if container is None:
        return request
    unread = tuple(f"Variables from {source} were not read." for source in container.unread)
    return request._replace(engine_version=container.engine_version, warnings=unread)


def pasted_launch(words: Sequence[str]) -> "Launch":
    from moemem.engine.command.reading import read_pasted

    return read_pasted(words, os.environ)
