"""A deployment of vLLM: one release, with its flags, on one kind of GPU."""

from dataclasses import dataclass, replace
from functools import cached_property

from moemem.engines import Change, Deployment
from moemem.engines.vllm.flags.reading import parse_flags
from moemem.engines.vllm.flags.words import split_arguments, words_of
from moemem.engines.vllm.flags.writing import layout_options
from moemem.engines.vllm.options import ServeOptions
from moemem.engines.vllm.releases import Release, find_release
from moemem.hardware import Gpu
from moemem.launch import UNPINNED, Launch
from moemem.weights.layout import Layout


@dataclass(frozen=True)
class VllmDeployment(Deployment):
    """It adds the release's rules, and the flags as vLLM reads them."""

    release: Release
    options: ServeOptions

    def variable(self, name: str, default: int) -> int:
        return int(self.options.environment.get(name, default))

    def states(self, flag: str) -> bool:
        """Whether the command has it, if only to name its default."""
        return flag in self._stated

    def layout_change(self, layout: Layout) -> Change:
        before, after = layout_options(self.layout), layout_options(layout)
        flags: dict[str, object] = {
            name: value for name, value in after.items() if value != before[name]
        }
        if self.nodes > 1:  # these two say how the old layout was spread
            flags["nnodes"] = 1
        if self.options.data_parallel_size_local is not None:
            flags["data-parallel-size-local"] = None
        return Change(str(layout), tuple(words_of(flags)))

    def stated_layout(self) -> dict[str, int]:
        names = "tp", "dp", "pp", "expert_parallel"
        fields = zip(names, layout_options(self.layout).items(), strict=True)
        return {field: value for field, (flag, value) in fields if self.states(flag)}

    def node_launches(self, nodes: int) -> list[Launch]:
        from moemem.engines.vllm.nodes import node_launches  # only a search needs it

        return node_launches(self, nodes)

    @cached_property
    def _stated(self) -> set[str]:
        return {argument.name for argument in split_arguments(self.launch.flags)}


def deploy(launch: Launch, gpu: Gpu) -> VllmDeployment:
    release = find_release(None if launch.version in UNPINNED else launch.version)
    options = parse_flags(launch.flags, launch.variables, release.version)
    if launch.accepted_flags:
        taken = parse_flags(launch.accepted_flags, version=release.version).missing_flags
        missing = {name: why for name, why in options.missing_flags.items() if name not in taken}
        options = replace(options, missing_flags=missing)
    return VllmDeployment(
        launch=launch,
        gpu=gpu,
        version=str(release),
        layout=options.layout,
        nodes=options.nnodes or 1,
        local_gpus=_local_gpus(options),
        revision=options.revision,
        hf_overrides=options.hf_overrides,
        speculation=options.speculation,
        unsized=tuple(options.unsized),
        warnings=release.warnings + options.warnings,
        context_shards=options.decode_context_parallel_size,
        quantization=options.quantization,
        release=release,
        options=options,
    )


def _local_gpus(options: ServeOptions) -> int:
    layout = options.layout
    if options.uses_ray:
        return 0
    if options.nnodes and options.nnodes > 1:
        return layout.gpus // options.nnodes
    replicas = 1 if options.is_one_replica else options.data_parallel_size_local
    return layout.tp * layout.pp * (layout.dp if replicas is None else replicas)
