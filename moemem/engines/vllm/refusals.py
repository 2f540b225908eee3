"""Deployments that vLLM rejects whatever the memory.

A dimension that does not split is found while sharding, which raises the same exception.
Rarer blocks are imported where they are checked, since `estimate` should start fast.
"""

import json

from moemem.engines.vllm.all2all import ONE_SIDED, all2all_backend, in_one_nvlink_domain
from moemem.engines.vllm.architectures import Trait, span_of_trait, traits_of
from moemem.engines.vllm.deployment import VllmDeployment
from moemem.engines.vllm.precision import model_dtype, quantization_of
from moemem.engines.vllm.registry import MISREAD_HEADS, check_registered
from moemem.errors import Refused, UnsupportedError
from moemem.model.blocks.attention import Attention
from moemem.model.blocks.feed_forward import Experts
from moemem.model.description import Model
from moemem.model.quantization import ONLINE


def check_building(model: Model, deployment: VllmDeployment) -> None:
    """What stops vLLM before it has built the weights."""
    local = deployment.options.data_parallel_size_local or 0
    if local > deployment.layout.dp > 1:
        raise Refused(f"--data-parallel-size-local {local} exceeds --data-parallel-size.")
    _check_architecture(model, deployment)
    _check_method(model, deployment)
    _check_experts(model, deployment)
    _check_kv_heads(model, deployment)
    _check_sparse_attention(model, deployment)


def check_serving(model: Model, deployment: VllmDeployment) -> None:
    """What stops the server, though the weights can be sized all the same."""
    missing = deployment.options.missing_flags
    if missing and not deployment.release.custom_build:
        raise Refused(" ".join(missing.values()), kind="flags")
    _check_model_code(model, deployment)
    _check_inputs(model, deployment)
    _check_quantization(model, deployment)
    _check_cache(model, deployment)
    _check_attention_backend(model, deployment)
    _check_parallelism(model, deployment)
    _check_speculation(model, deployment)
    _check_runtime(deployment)


def _check_architecture(model: Model, deployment: VllmDeployment) -> None:
    release, name, stages = deployment.release, model.architecture, deployment.layout.pp
    traits = traits_of(model, release)
    check_registered(model, release)
    if Trait.LEFT_TO_TRANSFORMERS in traits:
        left, _ = span_of_trait(model, Trait.LEFT_TO_TRANSFORMERS)
        raise UnsupportedError(
            f"From {left}, vLLM runs {name} in transformers' code, which moemem cannot size. "
            "Give an earlier --engine-version."
        )
    if stages > 1 and model.tied_head and Trait.TIED_HEAD_BREAKS_PIPELINE in traits:
        raise Refused(f"vLLM {release} has no pipeline parallelism for a {name} with a tied head.")
    asks_for_fp8 = "fp8" in (deployment.options.kv_cache_dtype or "")
    if Trait.NEEDS_FP8_CACHE_FLAG in traits and not asks_for_fp8:
        raise Refused(f"vLLM {release} serves {name} only with --kv-cache-dtype fp8.")
    if stages > len(model.layers):
        raise Refused(f"{len(model.layers)} layers cannot fill {stages} pipeline stages.")


def _check_model_code(model: Model, deployment: VllmDeployment) -> None:
    traits = traits_of(model, deployment.release)
    if Trait.MISREADS_LINEAR_HEADS in traits and not deployment.options.trust_remote_code:
        raise Refused(MISREAD_HEADS)
    if Trait.DECODES_BY_DIFFUSION in traits:
        raise UnsupportedError(
            f"{model.architecture} decodes by diffusion, and moemem has no rule for that sampler's "
            "memory. `moemem estimate` gives its weights."
        )


def _check_inputs(model: Model, deployment: VllmDeployment) -> None:
    options = deployment.options
    unsized = model.vision.unsized_inputs if model.vision else ()
    is_allowed = any(options.limit_mm_per_prompt.get(kind) != 0 for kind in unsized)
    if is_allowed and not options.language_model_only:
        raise UnsupportedError(
            f"moemem has no rule for the memory that {' or '.join(unsized)} takes in "
            f"{model.architecture}. `moemem estimate` gives its weights, and `fit` answers with "
            f"--limit-mm-per-prompt '{json.dumps(dict.fromkeys(unsized, 0))}'."
        )


def _check_method(model: Model, deployment: VllmDeployment) -> None:
    release, method = deployment.release, model.quantization.method if model.quantization else None
    is_allowed = deployment.options.allow_deprecated_quantization
    if method in release.support.deprecated_methods and not is_allowed:
        raise Refused(f"vLLM {release} loads {method} only with --allow-deprecated-quantization.")


def _check_experts(model: Model, deployment: VllmDeployment) -> None:
    options, release = deployment.options, deployment.release
    is_latent = any(block.latent_size for block in model.blocks(Experts))
    if is_latent and not release.support.builds_latent_experts:
        raise Refused(f"vLLM {release} builds latent experts at full width, and cannot load them.")
    if options.enable_expert_parallel and not model.has(Experts):
        raise Refused("Expert parallelism needs experts, and this model is dense.")
    if options.num_redundant_experts and not options.enable_eplb:
        raise Refused("Redundant experts need --enable-eplb.")
    if options.enable_eplb and deployment.layout.ep == 1:
        raise Refused("--enable-eplb needs --enable-expert-parallel and more than one GPU.")
    experts = model.quantization and model.quantization.experts
    if (
        options.enable_eplb
        and experts
        and experts.method == "mxfp4"
        and experts.activations == "unquantized"
    ):
        raise Refused("vLLM cannot rebalance weight-only MXFP4 experts: leave out --enable-eplb.")


def _check_kv_heads(model: Model, deployment: VllmDeployment) -> None:
    tp, context = deployment.layout.tp, deployment.options.decode_context_parallel_size
    if tp % context:
        raise Refused(f"Decode context parallelism of {context} does not divide TP{tp}.")
    never_copies = Trait.NEVER_COPIES_KV_HEADS in traits_of(model, deployment.release)
    for block in model.blocks(Attention):
        if never_copies and tp > block.kv_heads and block.heads % tp == 0:
            raise Refused(
                f"{block.kv_heads} KV heads cannot be split over {tp} ranks, and vLLM's code for "
                f"{model.architecture} does not copy them."
            )
        copies, group = tp // block.kv_heads, block.heads // block.kv_heads
        if context > 1 and (context > copies or group % context):
            raise Refused(
                f"Decode context parallelism of {context} needs that many ranks for each of the "
                f"{block.kv_heads} KV heads, and TP{tp} has {max(1, copies)}."
            )


def _check_sparse_attention(model: Model, deployment: VllmDeployment) -> None:
    gpu, release = deployment.gpu, deployment.release
    has_kernel = gpu.generation in release.support.sparse_attention_generations
    splits_context = deployment.options.decode_context_parallel_size > 1
    if has_kernel and not splits_context:
        return
    from moemem.model.blocks.compressed import CompressedAttention
    from moemem.model.blocks.latent import LatentAttention

    if not (model.has(CompressedAttention) or any(b.sparse for b in model.blocks(LatentAttention))):
        return
    if not has_kernel:
        raise Refused(f"vLLM {release} has no sparse-attention kernel for the {gpu.name}.")
    if not release.support.sparse_attention_takes_dcp:
        raise Refused(f"vLLM {release} has no decode context parallelism for sparse attention.")


def _check_quantization(model: Model, deployment: VllmDeployment) -> None:
    quantization = quantization_of(model, deployment)
    if quantization is None:
        return
    name: str = quantization.method
    if name in ("modelopt", ONLINE):
        name += f" {quantization.linear.element if quantization.linear else 'mixed'}"
    rules = deployment.release.support
    least = {
        "fp8": rules.fp8,
        "online fp8": rules.online_fp8,
        "mxfp4": rules.mxfp4,
        "modelopt fp8": rules.modelopt_fp8,
        "modelopt nvfp4": rules.modelopt_nvfp4,
        "modelopt mxfp8": rules.modelopt_mxfp8,
        "modelopt mixed": rules.modelopt_mixed,
    }
    _require_capability(deployment, least.get(name, 0), f"{name} weights")
    if name == "mxfp4" and model_dtype(model, deployment) != "bfloat16":
        raise Refused("vLLM serves mxfp4 weights only with --dtype bfloat16.")


def _check_cache(model: Model, deployment: VllmDeployment) -> None:
    from moemem.model.blocks.latent import LatentAttention
    from moemem.model.blocks.recurrent import RECURRENT_BLOCKS

    options, rules = deployment.options, deployment.release.support
    if (options.kv_cache_dtype or "").startswith("fp8"):
        _require_capability(deployment, rules.fp8_kv_cache, "an FP8 KV cache")
        is_split = deployment.context_shards > 1 and model.has(LatentAttention)
        if is_split and not rules.latent_dcp_takes_fp8:
            raise Refused(
                f"vLLM {deployment.release} has no decode context parallelism for a latent (MLA) "
                "cache in FP8."
            )
    if deployment.context_shards > 1 and model.has(*RECURRENT_BLOCKS):
        _check_hybrid_dcp(deployment)
    # A hybrid raises the block size to that of its state.
    is_plain = model.has(Attention) and not model.has(*RECURRENT_BLOCKS)
    if is_plain and (options.block_size or 0) % rules.block_multiple:
        raise Refused(f"--block-size must be a multiple of {rules.block_multiple}.")


def _check_hybrid_dcp(deployment: VllmDeployment) -> None:
    release = deployment.release
    lack = f"vLLM {release} has no decode context parallelism beside recurrent layers"
    if release.support.hybrid_dcp == "never":
        raise Refused(f"{lack}.")
    if release.support.hybrid_dcp == "uncached" and deployment.options.enable_prefix_caching:
        raise Refused(f"{lack} with prefix caching.")


def _check_attention_backend(model: Model, deployment: VllmDeployment) -> None:
    from moemem.model.blocks.compressed import CompressedAttention
    from moemem.model.blocks.latent import LatentAttention

    backend = deployment.options.attention_backend or ""
    if backend.startswith(("rocm_", "xpu_", "cpu_")):
        raise Refused(f"The attention back end {backend} does not run on NVIDIA GPUs.")
    for choice in (backend, deployment.options.kv_cache_dtype or ""):
        if "mla" in choice and not model.has(LatentAttention, CompressedAttention):
            raise Refused(f"{choice} is for latent attention (MLA), which this model does not use.")
    if deployment.options.kv_cache_dtype == "nvfp4" and model.has(LatentAttention):
        raise Refused("Latent attention (MLA) takes no nvfp4 cache. Use --kv-cache-dtype fp8.")


def _check_parallelism(model: Model, deployment: VllmDeployment) -> None:
    options, layout, release = deployment.options, deployment.layout, deployment.release
    if layout.gpus % deployment.nodes:
        raise Refused(f"--nnodes {deployment.nodes} does not divide the {layout.gpus} GPUs.")
    fewest = min((block.count for block in model.blocks(Experts)), default=layout.ep)
    if fewest < layout.ep and not options.enable_eplb:
        # vLLM constructs such a rank. Then marlin_moe.py divides by its count of experts,
        # moe_permute_unpermute.py asserts one, and 0.11's default_loader.py misses their weights.
        raise Refused(
            f"{fewest} experts leave some of {layout.ep} ranks with none, which vLLM's kernels do "
            "not provide for. Use fewer ranks, or leave out --enable-expert-parallel."
        )
    if options.enable_dbo and options.all2all_backend not in release.support.dbo_backends:
        backends = " or ".join(release.support.dbo_backends)
        raise Refused(f"--enable-dbo needs --all2all-backend {backends}.")
    is_one_sided = all2all_backend(model, deployment) == ONE_SIDED
    if is_one_sided and not in_one_nvlink_domain(deployment):
        raise Refused(f"{ONE_SIDED} works only within one host, or one NVLink rack.")
    if options.enable_lora and options.fully_sharded_loras and layout.ep > 1:
        raise Refused("--fully-sharded-loras does not work with expert parallelism.")


def _check_speculation(model: Model, deployment: VllmDeployment) -> None:
    from moemem.model.drafts import method_of

    speculation, release = deployment.speculation, deployment.release
    if speculation is None:
        return
    has_mtp = model.draft_layers or model.names_mtp or speculation.model
    if speculation.method == "mtp" and not has_mtp:
        other = " Its own draft takes the method dspark." if model.dspark_layers else ""
        raise Refused(f"This checkpoint has no multi-token-prediction layers to load.{other}")
    has_own_tp = deployment.options.draft_tp not in (None, deployment.layout.tp)
    is_whole_model = method_of(speculation) == "draft_model"
    if has_own_tp and is_whole_model and release.support.draft_model_shares_tp:
        raise Refused(f"vLLM {release} needs draft_tensor_parallel_size to equal the model's.")


def _check_runtime(deployment: VllmDeployment) -> None:
    options, release = deployment.options, deployment.release
    if not (release.support.has_v1_runner or deployment.variable("VLLM_USE_V2_MODEL_RUNNER", 1)):
        raise Refused(
            f"vLLM {release} has only the V2 model runner: unset VLLM_USE_V2_MODEL_RUNNER."
        )
    expands = "expandable_segments:True" in options.environment.get("PYTORCH_CUDA_ALLOC_CONF", "")
    has_connector = options.kv_transfer_config or options.kv_offloading_size
    has_pool = options.enable_sleep_mode or options.enable_cumem_allocator
    if (
        expands
        and has_connector
        and not (has_pool or release.support.connectors_take_expandable_segments)
    ):
        raise Refused(
            "A KV connector does not work with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, "
            "unless --enable-cumem-allocator is given too."
        )


def _require_capability(deployment: VllmDeployment, least: int, what: str) -> None:
    gpu = deployment.gpu
    if gpu.capability < least:
        raise Refused(
            f"vLLM {deployment.release} needs compute capability {least / 10} for {what}, and the "
            f"{gpu.name} has {gpu.capability / 10}."
        )
