"""From a caller's arguments to a `Deployment`, and to the model and workload that it serves."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from moemem.api.arguments import Environment, Flags, ModelOrCommand, variables_of
from moemem.engines import Deployment, find_engine
from moemem.errors import InputError, UnsupportedError
from moemem.hardware import Gpu, find_gpu, known_gpus, with_memory
from moemem.launch import UNPINNED, Launch, Syntax
from moemem.launch.command import Command, require_engine
from moemem.model.quantization import what_if
from moemem.sources.load import Source, load_model
from moemem.units import counted

if TYPE_CHECKING:
    from moemem.budget.prediction import Lengths, Workload

ASSUMED_GPU = "H100"
MOST_REQUESTS = 10**7


def default_syntax(engine: str | None = None) -> Syntax:
    """For the words of a command that does not show whose it is."""
    return find_engine(engine).syntax


def make_deployment(
    *,
    gpu: str | None,
    gpu_memory: str | float | None = None,
    engine_version: str | None = None,
    flags: Flags = (),
    environment: Environment | None = None,
    engine: str | None = None,
) -> Deployment:
    """With no `gpu`, this machine's card. Later flags win over earlier ones."""
    launch = make_launch(flags, environment, engine_version, engine)
    return deploy(launch, find_card(gpu, gpu_memory))


def make_launch(
    flags: Flags, environment: Environment | None, version: str | None, engine: str | None = None
) -> Launch:
    command = Command(default_syntax(engine), [], variables_of(environment))
    command = command.with_flags((), _flag_words(flags, command))
    if strays := command.syntax.split_positionals(command.words, ())[0]:
        raise InputError(f"{strays[0]!r:.60} is neither a flag nor the value of one.")
    return command.launch()._replace(version=version)


def read_launches(
    model: ModelOrCommand,
    flags: Flags,
    environment: Environment | None,
    version: str | None,
    engine: str | None = None,
) -> list[Launch]:
    """One launch, or one for each branch of a pasted script. `flags` follow the command's own."""
    syntax, variables = default_syntax(engine), variables_of(environment)
    if isinstance(model, tuple):
        more = make_launch(flags, None, None, model[0].engine).flags
        launches = [launch._replace(flags=launch.flags + more) for launch in model]
    else:
        commands = [Command(syntax, [os.fspath(model)], variables)]
        if isinstance(model, str) and _is_command(model, syntax):
            from moemem.launch.pasted import read_branches

            commands = read_branches([model], variables, syntax)
            require_engine(commands, engine)
        launches = [each.with_flags((), _flag_words(flags, each)).launch() for each in commands]
        require_gpus(launches)
    return [launch._replace(version=version or launch.version) for launch in launches]


def only_launch(launches: Sequence[Launch]) -> Launch:
    if any(launch != launches[0] for launch in launches):
        title = find_engine(launches[0].engine).syntax.title
        raise InputError(f"There are {len(launches)} different {title} commands here. Give one.")
    return launches[0]


def _is_command(text: str, syntax: Syntax) -> bool:
    """A model's name holds no space, unless it is a path."""
    has_words = len(text.split()) > 1 and (" -" in text or syntax.of_text(text).engine in text)
    return has_words and not os.path.exists(os.path.expanduser(text.strip()))


def _flag_words(flags: Flags, command: Command) -> list[str]:
    if not isinstance(flags, str | Mapping):
        return [str(word) for word in flags]
    from moemem.launch.pasted import flag_words

    return flag_words(flags, command.variables, command.syntax)


def find_card(
    name: str | None,
    memory: str | float | None = None,
    used: str | float | None = None,
    devices: Sequence[str] | None = None,
) -> Gpu:
    """With no name, this machine's card: one of `devices`, or of those that this process sees."""
    if name is not None:
        return with_memory(find_gpu(name), memory, used)
    from moemem.hardware.local import local_gpu
    from moemem.launch.devices import CUDA_DEVICES, listed_devices

    if devices is None and CUDA_DEVICES in os.environ:
        devices = listed_devices(os.environ[CUDA_DEVICES])
        if not devices:
            raise UnsupportedError(f"{CUDA_DEVICES} hides every GPU. Name a card with --gpu.")
    return with_memory(local_gpu(*devices or ()), memory, used)


def deploy(launch: Launch, card: Gpu) -> Deployment:
    """The engine's reading of the launch, held against the count of cards that the user gave."""
    engine = find_engine(launch.engine)
    deployment: Deployment = engine.deploy(launch, card)
    layout, warnings = deployment.layout, list(deployment.warnings)
    _check_slices(launch, card, deployment)
    if card.count and layout.gpus not in (card.count, card.count * deployment.nodes):
        if layout.gpus > card.count:
            raise InputError(
                f"{layout} needs {layout.gpus} GPUs, and --gpu gives {card.count}. "
                f"Change the layout, or write --gpu {card.name}."
            )
        warnings.append(
            f"{layout} uses {layout.gpus} of the {card.count} GPUs; "
            f"{engine.syntax.gpu_flags} add more."
        )
    if launch.version in UNPINNED:
        warnings.append(
            f"No {engine.syntax.title} version is pinned, so {deployment.version}, the newest "
            "known, is assumed."
        )
    return replace(deployment, warnings=tuple(warnings))


def _check_slices(launch: Launch, card: Gpu, deployment: Deployment) -> None:
    if card.is_mig_slice and deployment.layout.gpus > 1:
        raise InputError(
            f"{deployment.layout} needs several GPUs, and a server cannot span MIG slices."
        )
    if launch.devices and not card.is_mig_slice:
        from moemem.launch.devices import mig_devices

        is_whole = any(
            (gpu.name, gpu.memory_bytes) == (card.name, card.memory_bytes) for gpu in known_gpus()
        )
        if is_whole and (slices := mig_devices(launch.devices)):
            raise InputError(
                f"The device {slices[0][:60]} is a MIG slice, and its name does not say which. "
                "Give it as the GPU, such as H100-MIG-3g.40gb, or give its memory."
            )


def check_version(version: str | None, engine: str | None = None) -> None:
    make_deployment(gpu=ASSUMED_GPU, engine_version=version, engine=engine)


def lack_of_gpus(launch: Launch) -> str | None:
    """Why the command cannot start on as many GPUs as it is given, whatever their kind."""
    if launch.devices is None:
        return None
    deployment = deploy(launch._replace(version=None, devices=None), find_gpu(ASSUMED_GPU))
    layout, needed = deployment.layout, deployment.local_gpus
    if needed <= len(launch.devices):
        return None
    return f"{layout} needs {counted(needed, 'GPU')} here, and it is given {len(launch.devices)}."


def require_gpus(launches: Sequence[Launch]) -> None:
    for lack in filter(None, map(lack_of_gpus, launches)):
        raise InputError(f"{lack} Change the layout, --gpus or CUDA_VISIBLE_DEVICES.")


def load_source(model: str | os.PathLike[str] | None, deployment: Deployment) -> Source:
    """The model as the deployment's revision and overrides have it."""
    if model is None:
        raise InputError("The command names no model.")
    name, overrides = os.fspath(model), deployment.hf_overrides
    return load_model(name, revision=deployment.revision, overrides=overrides)


def as_if_published(source: Source, name: str | None) -> Source:
    if not name:
        return source
    origin = f"{source.origin}, as if it were {name}"
    return source._replace(model=what_if.as_if(source.model, name), origin=origin)


def load_workload(
    source: Source, deployment: Deployment, concurrency: int, lengths: "Lengths | None" = None
) -> tuple["Workload", tuple[str, ...]]:
    """The workload, and every warning about the input."""
    from moemem.budget.prediction import Workload  # `estimate` needs neither of these
    from moemem.sources.drafts import load_draft

    if not 1 <= concurrency <= MOST_REQUESTS:
        raise InputError(f"--concurrency is {concurrency}; it must be from 1 to {MOST_REQUESTS:,}.")
    draft, warnings = load_draft(source.model, deployment.speculation)
    workload = Workload(source.model, draft, concurrency, lengths=lengths)
    return workload, (*warnings, *source.warnings, *deployment.warnings)


def unified_memory_warnings(card: Gpu) -> tuple[str, ...]:
    if not card.shares_host_memory:
        return ()
    return (
        f"The {card.name}'s memory is unified: the operating system and every other program use "
        "the same. The budget allows for them outside the engine's limit, and a utilization near "
        "1.0 leaves the host almost no RAM.",
    )
