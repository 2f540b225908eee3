"""`verify`: set the prediction beside real layers, or beside a real start of the engine."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from moemem.api.deployment import make_deployment
from moemem.api.estimate import ASSUMED_GPU
from moemem.api.verify_results import Backend, ModelCheck, Verification
from moemem.engine.deployment import Deployment
from moemem.engine.versions import find_release
from moemem.errors import InputError
from moemem.measure.device import (
    cuda_device,
    gpu_of,
    installed_version,
    is_installed,
    require_extra,
)
from moemem.model.blocks.feed_forward import Experts
from moemem.sources.load import Source, load_model

if TYPE_CHECKING:
    from moemem.measure.experts import Progress

# Non-gated with per-tensor scales, gated with block scales, and gated with per-tensor scales.
BUILT_IN = (
    "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
    "Qwen/Qwen3-30B-A3B-FP8",
    "mistralai/Mixtral-8x7B-v0.1",
)
ASSUMED_QUANTIZATION = "fp8"


def verify(
    *models: str,
    gpu: bool = False,
    backend: Backend | None = None,
    all_layers: bool = False,
    rank: int = 0,
    forward_tokens: Sequence[int] | None = None,
    engine_version: str | None = None,
    flags: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
    progress: "Progress" = iter,
) -> Verification:
    """Build each model's MoE layers with another project's code, and compare them with ours.

    Without `gpu` they stay on the meta device. With `forward_tokens`, one layer also runs.
    """
    if forward_tokens is not None and not gpu:
        raise InputError("--forward runs a layer, so it needs --gpu.")
    asked = make_deployment(
        gpu=ASSUMED_GPU, engine_version=engine_version, flags=flags, environment=environment
    )
    chosen = asked.layout.rank(rank)
    sources = [_load_moe(name, asked) for name in models or BUILT_IN]

    require_extra()
    from moemem.api.verify_layers import META, LayerRequest, check_layers

    device = cuda_device() if gpu else META
    asked = replace(asked, gpu=gpu_of(device)) if gpu else asked
    request = LayerRequest(chosen, device, all_layers, progress)
    # transformers knows nothing of an old release's faults, so only vLLM's check follows it.
    installed = asked
    backends: list[Backend] = [backend or "transformers"]
    if backend == "vllm" or (gpu and is_installed("vllm")):
        installed = replace(
            asked, release=find_release(engine_version or installed_version("vllm"))
        )
        backends = [backend] if backend else [*backends, "vllm"]
    deployments = {"transformers": asked, "vllm": installed}

    results = [
        ModelCheck(
            model=source.name,
            origin=source.origin,
            layout=str(asked.layout),
            rank=rank,
            assumed_quantization=_assumed(source, asked),
            checks=tuple(
                check_layers(name, source, _quantized(source, deployments[name]), request)
                for name in backends
            ),
        )
        for source in sources
    ]
    warnings = [*installed.release.warnings, *asked.options.warnings]
    warnings += (warning for source in sources for warning in source.warnings)
    if forward_tokens is not None:  # last, because a faulty kernel can ruin the CUDA context
        for index, source in enumerate(sources):
            deployment = _quantized(source, installed)
            forward = measure_forward(source, deployment, rank=rank, tokens=forward_tokens)
            results[index] = results[index].model_copy(update={"forward": forward})
            warnings += forward.warnings
    card = asked.gpu.name if gpu else None
    return Verification(gpu=card, models=tuple(results), warnings=tuple(dict.fromkeys(warnings)))


def _load_moe(name: str, deployment: Deployment) -> Source:
    options = deployment.options
    source = load_model(name, revision=options.revision, overrides=options.hf_overrides)
    if not any(source.model.blocks(Experts)):
        raise InputError(f"{source.name} has no MoE layers. --gpu --engine checks any model.")
    return source


def _assumed(source: Source, deployment: Deployment) -> str | None:
    is_quantized = source.model.quantization or deployment.options.quantization
    return None if is_quantized else ASSUMED_QUANTIZATION


def _quantized(source: Source, deployment: Deployment) -> Deployment:
    assumed = _assumed(source, deployment)
    return deployment.with_options(quantization=assumed) if assumed else deployment
