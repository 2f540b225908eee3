"""From a launch or a layout back to the words of `vllm serve`."""

from moemem.engines.vllm.flags.words import split_arguments
from moemem.engines.writing import command_line
from moemem.launch import Launch
from moemem.weights.layout import Layout

# Each flag that takes a credential, and the variable that is printed in its place.
SECRET_FLAGS = {"api-key": "VLLM_API_KEY", "hf-token": "HF_TOKEN"}
# The values that a search gives a flag to undo it.
_DEFAULTS = {
    "tensor-parallel-size": "1",
    "data-parallel-size": "1",
    "pipeline-parallel-size": "1",
    "enable-expert-parallel": False,
    "nnodes": "1",
    "data-parallel-size-local": "None",
}


def serve_command(launch: Launch) -> str:
    arguments = list(split_arguments(launch.flags))
    defaults = _DEFAULTS
    # Where --kernel-config is given, `auto` may be what overrides its back end.
    if all(argument.name != "kernel-config" for argument in arguments):
        defaults = _DEFAULTS | {"moe-backend": "auto"}
    return command_line(launch, "vllm serve", arguments, secrets=SECRET_FLAGS, defaults=defaults)


def layout_options(layout: Layout) -> dict[str, int]:
    return {
        "tensor-parallel-size": layout.tp,
        "data-parallel-size": layout.dp,
        "pipeline-parallel-size": layout.pp,
        "enable-expert-parallel": layout.expert_parallel,
    }
