"""The smallest deployments that serve a model, over kinds of GPU, layouts and KV dtypes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from moemem.api.deployment import make_deployment, with_config_file
from moemem.api.fit_results import Plan, PlanResult
from moemem.api.workload import load_workload, option_fields
from moemem.budget.search import MOST_GPUS, NODE_GPUS, offers_fp8_kv, smallest
from moemem.budget.start import Start
from moemem.budget.worker import Workload
from moemem.engine.defaults import served_length
from moemem.engine.deployment import Deployment
from moemem.engine.gpus import find_gpu, known_gpus
from moemem.engine.refusals import Refused
from moemem.errors import InputError
from moemem.sources.load import load_model
from moemem.units import ceil_div

_GPU_LIMIT = 1024


def plan(
    model: str | os.PathLike[str],
    *,
    flags: Sequence[str] = (),
    gpu: str | Sequence[str] = (),
    gpus: int | None = None,
    engine_version: str | None = None,
    environment: Mapping[str, str] | None = None,
    concurrency: int = 1,
) -> PlanResult:
    """For each kind of `gpu` (all known, if none), the fewest that fit, up to `gpus` of them.

    `flags` are `vllm serve`'s, such as `["--max-model-len", "32K"]`; the search sets the layout.
    Plans are ranked by their total memory, which says nothing of speed.
    """
    if gpus is not None and not 1 <= gpus <= _GPU_LIMIT:
        raise InputError(f"--gpus is {gpus}; it must be from 1 to {_GPU_LIMIT:,}.")
    names = [gpu] if isinstance(gpu, str) else gpu
    cards = list(dict.fromkeys(map(find_gpu, names))) or list(known_gpus())
    flags = with_config_file(flags)
    base = make_deployment(
        gpu=cards[0].name, engine_version=engine_version, flags=flags, environment=environment
    )
    options = base.options
    if options.max_model_len == "auto":
        raise InputError("Any deployment fits --max-model-len auto. Give plan a length.")
    source = load_model(os.fspath(model), revision=options.revision, overrides=options.hf_overrides)
    workload, warnings = load_workload(source, base, concurrency)
    try:
        length = served_length(source.model, base)
    except Refused as refusal:
        raise InputError(refusal.cause) from None
    warnings += [
        f"{name} is not sized, so plans leave generous room for it." for name in options.unsized
    ]

    limits = {card: min(filter(None, (card.count, gpus)), default=MOST_GPUS) for card in cards}
    plans = []
    for card, most in limits.items():
        for start, added in _smallest_by_dtype(workload, replace(base, gpu=card), most):
            layout = start.deployment.layout
            added = [*layout.flags(), *added]
            plans.append(
                Plan(
                    gpu=card.name,
                    gpus=layout.gpus,
                    nodes=ceil_div(layout.gpus, NODE_GPUS),
                    layout=str(layout),
                    kv_cache_dtype=start.settings.kv_dtype,
                    total_bytes=layout.gpus * card.memory_bytes,
                    flags=("--gpu", card.name, *added),
                    **option_fields(start, source.name, [*flags, *added], concurrency),
                )
            )
    return PlanResult(
        model=source.name,
        engine_version=str(base.release),
        max_model_len=length,
        concurrency=concurrency,
        most_gpus=max(limits.values()),
        plans=tuple(sorted(plans, key=lambda plan: (plan.total_bytes, plan.gpus))),
        warnings=tuple(warnings),
    )


def _smallest_by_dtype(
    workload: Workload, deployment: Deployment, most: int
) -> Iterator[tuple[Start, list[str]]]:
    """With the cache as it is, and in FP8 where that saves GPUs."""
    if start := smallest(workload, deployment, most=most):
        most = start.deployment.layout.gpus - 1
        yield start, []
    if most and offers_fp8_kv(workload, deployment):
        narrow = deployment.with_options(kv_cache_dtype="fp8")
        if start := smallest(workload, narrow, most=most):
            yield start, ["--kv-cache-dtype", "fp8"]
