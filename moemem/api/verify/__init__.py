"""`verify`: set the prediction beside MoE layers that another project's code builds."""

import os
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

from moemem.api.arguments import Environment, Flags, check_types, variables_of
from moemem.api.inputs import ASSUMED_GPU, find_card, load_source, make_launch
from moemem.api.verify.forward import measure_forward
from moemem.api.verify.sglang_start import start_sglang
from moemem.api.verify.start import StartRequest, start_vllm
from moemem.engines import Change, Deployment, find_engine
from moemem.engines.vllm.deployment import VllmDeployment
from moemem.errors import InputError
from moemem.launch import Launch
from moemem.measure.device import (
    cuda_device,
    gpu_of,
    installed_version,
    is_installed,
    require_extra,
)
from moemem.model.blocks.feed_forward import Experts
from moemem.results.verify import Backend, BackendCheck, ModelCheck, VerifyResult, engine_of
from moemem.sources.load import Source

# Non-gated with per-tensor scales, gated with block scales, and gated with per-tensor scales.
BUILT_IN = (
    "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
    "Qwen/Qwen3-30B-A3B-FP8",
    "mistralai/Mixtral-8x7B-v0.1",
)
ASSUMED_QUANTIZATION = "fp8"
# These are no part of the seam, since the code that measures may import no engine.
_STARTS = {"vllm": start_vllm, "sglang": start_sglang}


def verify(
    *models: str,
    gpu: bool = False,
    backend: Backend | None = None,
    all_layers: bool = False,
    rank: int = 0,
    forward_tokens: Sequence[int] | None = None,
    engine: bool = False,
    engine_version: str | None = None,
    flags: Flags = (),
    environment: Environment | None = None,
    progress: Callable[[Sequence[Any]], Iterable[Any]] = iter,
    record: str | os.PathLike[str] | None = None,
) -> VerifyResult:
    """Compare the routed experts of each model, or of a built-in set, tensor by tensor.

    Without `gpu` they stay on the meta device. With `forward_tokens`, one layer also runs. With
    `engine`, the installed vLLM, or SGLang if that is the `backend`, starts on dummy weights
    instead and is compared with `fit`. That start is appended to the file `record`.
    `progress` wraps the layers, or the start's phases.
    """
    # Here `gpu` and `engine` are switches, where the other functions take names.
    check_types(
        {"flags": flags, "environment": environment, "engine_version": engine_version, "rank": rank}
    )
    for model in models:
        check_types({"model": model})
    runs_forward = forward_tokens is not None
    _check_switches(gpu, backend, engine, all_layers, runs_forward, record is not None)
    launch = make_launch(flags, environment, engine_version, engine_of(backend))
    if not engine:
        return _verify_layers(
            models or BUILT_IN, launch, backend, gpu, all_layers, rank, forward_tokens, progress
        )
    if not models:
        raise InputError("--engine needs a MODEL to start.")

    request = StartRequest(models, launch, variables_of(environment), rank, record, progress)
    card, checks = _STARTS[launch.engine](request)
    warnings = (warning for each in checks if each.engine for warning in each.engine.warnings)
    return VerifyResult(
        engine=launch.engine, gpu=card.name, models=checks, warnings=tuple(dict.fromkeys(warnings))
    )


def _check_switches(
    gpu: bool, backend: Backend | None, starts: bool, all_layers: bool, forward: bool, record: bool
) -> None:
    is_sglang = backend == "sglang"
    if not gpu and (starts or forward):
        raise InputError(f"{'--engine' if starts else '--forward'} needs --gpu.")
    if starts and ((backend and not is_sglang) or all_layers or forward):
        raise InputError(
            "--engine takes neither --all-layers nor --forward, and no --backend but sglang."
        )
    if is_sglang and (not gpu or forward or record):
        raise InputError("--backend sglang needs --gpu, and takes neither --forward nor --record.")
    if record and not starts:
        raise InputError("--record goes with --engine.")


def _verify_layers(
    models: Sequence[str],
    launch: Launch,
    backend: Backend | None,
    gpu: bool,
    all_layers: bool,
    rank: int,
    forward_tokens: Sequence[int] | None,
    progress: Callable[[Sequence[Any]], Iterable[Any]],
) -> VerifyResult:
    deploy = find_engine(launch.engine).deploy
    asked = deploy(launch, find_card(ASSUMED_GPU))
    chosen = asked.layout.rank(rank)
    sources = [_load_moe(name, asked) for name in models]
    require_extra()
    from moemem.api.verify.layers import META, LayerRequest, check_layers

    request = LayerRequest(chosen, cuda_device() if gpu else META, all_layers, progress)
    asked = deploy(asked.launch, gpu_of(request.device)) if gpu else asked
    backends: list[Backend] = [backend or "transformers"]
    served = asked
    if backend == launch.engine or (gpu and is_installed(launch.engine)):
        backends += [] if backend else ["vllm"]
        served = asked.changed(Change(version=launch.version or installed_version(launch.engine)))

    def check(name: Backend, source: Source) -> BackendCheck:
        # transformers has none of an old release's faults, so it is not held to the installed one.
        deployment = asked if name == "transformers" else served
        return check_layers(name, source, _quantized(source, deployment), request)

    def with_layers(source: Source) -> ModelCheck:
        return ModelCheck(
            model=source.name,
            origin=source.origin,
            layout=str(asked.layout),
            rank=rank,
            assumed_quantization=_assumed(source, asked),
            checks=tuple(check(name, source) for name in backends),
        )

    def with_forward(result: ModelCheck, source: Source) -> ModelCheck:
        if forward_tokens is None or any(each.status == "refused" for each in result.checks):
            return result
        running = _quantized(source, served)
        assert isinstance(running, VllmDeployment)
        run = measure_forward(source, running, rank=rank, tokens=forward_tokens)
        return result.model_copy(update={"forward": run})

    # Every model's layers come first, because a faulty kernel can ruin the CUDA context.
    results = tuple(map(with_forward, list(map(with_layers, sources)), sources))
    warnings = dict.fromkeys(
        chain(
            served.warnings,
            *(source.warnings for source in sources),
            *(result.forward.warnings for result in results if result.forward),
        )
    )
    return VerifyResult(
        engine=launch.engine,
        gpu=asked.gpu.name if gpu else None,
        models=results,
        warnings=tuple(warnings),
    )


def _load_moe(name: str, deployment: Deployment) -> Source:
    source = load_source(name, deployment)
    if not source.model.has(Experts):
        raise InputError(f"{source.name} has no MoE layers. --gpu --engine checks any model.")
    return source


def _assumed(source: Source, deployment: Deployment) -> str | None:
    is_quantized = source.model.quantization or deployment.quantization
    return None if is_quantized else ASSUMED_QUANTIZATION


def _quantized(source: Source, deployment: Deployment) -> Deployment:
    assumed = _assumed(source, deployment)
    return deployment.changed(Change(flags=("--quantization", assumed))) if assumed else deployment
