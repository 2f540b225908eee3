"""A deployment: one vLLM release, with its flags, on one kind of GPU."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from moemem.engine.gpus import Gpu
from moemem.engine.layout import Layout
from moemem.engine.options import ServeOptions
from moemem.engine.versions import Release


@dataclass(frozen=True)
class Deployment:
    gpu: Gpu
    release: Release
    options: ServeOptions

    @cached_property
    def layout(self) -> Layout:
        return self.options.layout

    def with_options(self, **changes: Any) -> "Deployment":
        return replace(self, options=replace(self.options, **changes))

    def with_layout(self, layout: Layout) -> "Deployment":
        return self.with_options(
            tensor_parallel_size=layout.tp,
            data_parallel_size=layout.dp,
            pipeline_parallel_size=layout.pp,
            enable_expert_parallel=layout.expert_parallel,
        )
