"""What `vllm serve` runs with, once its defaults have filled the gaps in the user's flags."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from moemem.engines.vllm.all2all import BATCHED_ALL_TO_ALL, all2all_backend
from moemem.engines.vllm.architectures import Trait, length_limits, traits_of
from moemem.engines.vllm.connectors import UNKNOWN_CONNECTOR, Connector, connector_named
from moemem.engines.vllm.deployment import VllmDeployment
from moemem.engines.vllm.precision import model_dtype, stored_quantization
from moemem.engines.vllm.rules import RunnerFeature
from moemem.errors import InputError, Refused
from moemem.hardware import SM100
from moemem.model.blocks.attention import Attention
from moemem.model.blocks.compressed import CompressedAttention
from moemem.model.blocks.feed_forward import Experts
from moemem.model.blocks.latent import LatentAttention
from moemem.model.blocks.recurrent import RECURRENT_BLOCKS, Mamba1, Mamba2
from moemem.model.description import Model
from moemem.model.drafts import method_of
from moemem.units import GIB

_UNSTATED_LENGTH = 2048  # config/model.py
_SUFFIX_TREE_DEPTH = 24  # config/speculative.py


@dataclass(frozen=True)
class Settings:
    max_model_len: int
    auto_fits_max_model_len: bool  # --max-model-len auto
    max_num_batched_tokens: int
    max_num_seqs: int
    batches_in_flight: int
    num_speculative_tokens: int
    gpu_memory_utilization: float
    sizing: Literal["peak", "consumed", "after_warm_up"]
    v2_runner: bool
    compiled: bool
    cudagraph_mode: str
    all2all_backend: str | None  # None where tokens never leave their rank
    dtype: str
    kv_cache_dtype: str
    mamba_cache_mode: str
    connectors: tuple[Connector, ...]
    groups_layers: bool

    @property
    def decode_tokens(self) -> int:
        """In a step where every sequence decodes, and checks its draft."""
        return self.max_num_seqs * (1 + self.num_speculative_tokens)

    @property
    def quantizes_kv(self) -> bool:
        return self.kv_cache_dtype != self.dtype


def resolve(model: Model, deployment: VllmDeployment) -> Settings:
    options, layout = deployment.options, deployment.layout
    rules = deployment.release.budget
    all_to_all = all2all_backend(model, deployment)
    length = _length(model, deployment)
    batch_tokens, sequences = _batch(model, deployment, length, all_to_all)
    connectors = _connectors(deployment)
    after_warm_up = _sizes_after_warm_up(deployment, connectors)
    if after_warm_up:  # its steps are real, so no larger than requests can fill
        batch_tokens = min(batch_tokens, sequences * length)
    default_utilization = 1.0 if after_warm_up else rules.utilization
    dtype = model_dtype(model, deployment)
    return Settings(
        max_model_len=length,
        auto_fits_max_model_len=options.max_model_len == "auto",
        max_num_batched_tokens=batch_tokens,
        max_num_seqs=sequences,
        batches_in_flight=layout.pp if options.async_scheduling is False else layout.pp + 1,
        num_speculative_tokens=_draft_tokens(model, deployment),
        gpu_memory_utilization=options.gpu_memory_utilization or default_utilization,
        sizing="after_warm_up" if after_warm_up else rules.profile,
        v2_runner=_v2_runner(model, deployment),
        compiled=_is_compiled(model, deployment),
        cudagraph_mode=_graph_mode(deployment, all_to_all),
        all2all_backend=all_to_all,
        dtype=dtype,
        kv_cache_dtype=chosen_kv_dtype(model, deployment) or dtype,
        mamba_cache_mode=_mamba_cache_mode(model, deployment),
        connectors=connectors,
        groups_layers=_groups_layers(model, deployment, connectors),
    )


def chosen_kv_dtype(model: Model, deployment: VllmDeployment) -> str | None:
    """The cache's dtype where a flag, the checkpoint or the architecture sets one."""
    rules = deployment.release.budget
    if deployment.options.kv_cache_dtype:
        return deployment.options.kv_cache_dtype
    if model.has(CompressedAttention):
        return "fp8_ds_mla"
    if deployment.gpu.generation == SM100 and model.architecture in rules.fp8_kv_on_sm100:
        return "fp8"
    follows = rules.follows_checkpoint_kv_dtype
    stored = stored_quantization(model, deployment)
    return stored.kv_dtype if stored and follows else None


def max_model_len(model: Model, deployment: VllmDeployment) -> int | None:
    return None if deployment.options.max_model_len == "auto" else _length(model, deployment)


def _length(model: Model, deployment: VllmDeployment) -> int:
    default, limit = length_limits(model, deployment.release)
    asked = deployment.options.max_model_len
    if not isinstance(asked, int):
        return default or _UNSTATED_LENGTH
    allowed = deployment.options.environment.get("VLLM_ALLOW_LONG_MAX_MODEL_LEN", "")
    if limit and asked > limit and allowed.lower() not in ("1", "true"):
        cause = f"--max-model-len {asked:,} is beyond the model's limit of {limit:,} tokens."
        if asked <= (model.yarn_length or 0):
            cause += " YaRN no longer raises it: set max_position_embeddings in --hf-overrides."
        raise Refused(cause)
    return asked


def _batch(
    model: Model, deployment: VllmDeployment, length: int, all_to_all: str | None
) -> tuple[int, int]:
    options, gpu, rules = deployment.options, deployment.gpu, deployment.release.budget
    memory = 0 if gpu.name.startswith(tuple(rules.small_batch_gpus)) else gpu.memory_bytes
    _, tokens, sequences = next(row for row in rules.batch_defaults if memory >= row[0] * GIB)
    if all_to_all in BATCHED_ALL_TO_ALL:
        tokens = rules.all_to_all_batch or tokens
    if options.performance_mode == "throughput":
        tokens, sequences = 2 * tokens, 2 * sequences
    attends_within = Trait.ATTENDS_WITHIN_IMAGES in traits_of(model, deployment.release)
    if rules.batches_whole_image and attends_within and not options.language_model_only:
        assert model.vision
        tokens = max(tokens, model.vision.tokens_per_image or 0, model.vision.tokens_per_video or 0)
    chunked = options.enable_chunked_prefill is not False
    tokens = options.max_num_batched_tokens or min(
        tokens if chunked else max(tokens, length), (options.max_num_seqs or sequences) * length
    )
    sequences = options.max_num_seqs or min(sequences, tokens)
    if tokens < sequences:
        raise Refused(f"A batch of {tokens:,} tokens cannot hold --max-num-seqs {sequences:,}.")
    if tokens < length and not chunked:
        raise Refused(
            f"Without chunked prefill, a batch of {tokens:,} tokens cannot hold a request of "
            f"{length:,}."
        )
    return tokens, sequences


def _draft_tokens(model: Model, deployment: VllmDeployment) -> int:
    speculation = deployment.options.speculation
    if speculation is None:
        return 0
    if speculation.num_speculative_tokens:
        return speculation.num_speculative_tokens
    if speculation.method == "mtp":
        return max(1, len(model.draft_layers))
    if speculation.method == "suffix":
        return _SUFFIX_TREE_DEPTH
    raise InputError("--speculative-config needs num_speculative_tokens to be sized.")


def _connectors(deployment: VllmDeployment) -> tuple[Connector, ...]:
    options = deployment.options
    if options.kv_offloading_size:  # it replaces any other
        lmcache = deployment.release.budget.lmcache_connector
        uses_lmcache = options.kv_offloading_backend == "lmcache"
        return (connector_named(lmcache if uses_lmcache else "OffloadingConnector"),)
    return options.kv_transfer_config.connectors if options.kv_transfer_config else ()


def _sizes_after_warm_up(deployment: VllmDeployment, connectors: Sequence[Connector]) -> bool:
    """`_resolve_extensible_kv_cache` in config/vllm.py."""
    options, asked = deployment.options, deployment.options.enable_extensible_kv_cache
    if not deployment.release.budget.sizes_after_warm_up or asked is False:
        return False
    obstacles = {
        "a cache of fixed size": options.kv_cache_memory_bytes or options.num_gpu_blocks_override,
        "elastic EP": options.enable_elastic_ep,
        "this KV connector": any(each.shares_by_legacy_ipc for each in connectors),
        "custom_mem_pool": options.kv_transfer_config and options.kv_transfer_config.has_own_pool,
    }
    obstacle = next((name for name, holds in obstacles.items() if holds), None)
    if asked and obstacle:
        raise Refused(f"--enable-extensible-kv-cache does not work with {obstacle}.")
    # Only the hosts of an NVLink rack have an IMEX channel as a rule.
    needs_imex = any(each.exports_fabric for each in connectors)
    return not obstacle and (bool(asked) or not needs_imex or deployment.gpu.link == "nvlink_rack")


def _groups_layers(
    model: Model, deployment: VllmDeployment, connectors: Sequence[Connector]
) -> bool:
    """Whether the hybrid KV cache manager runs. Without it, every layer caches every token."""
    rules, disabled = deployment.release.budget, deployment.options.disable_hybrid_kv_cache_manager
    if disabled is None:
        disabled = any(not (rules.connectors_keep_groups and c.keeps_groups) for c in connectors)
        # Whether an unknown connector keeps groups is a guess, and no ground for a refusal.
        if UNKNOWN_CONNECTOR in connectors and model.has(*RECURRENT_BLOCKS):
            return True
    if disabled and model.has(*RECURRENT_BLOCKS) and model.has(Attention, LatentAttention):
        cause = "this KV connector turns" if connectors else "the flags turn"
        raise Refused(f"Recurrent layers need the hybrid KV cache manager, which {cause} off.")
    return not disabled


def _v2_runner(model: Model, deployment: VllmDeployment) -> bool:
    rules, kinds = deployment.release.budget, {"all", model.architecture}
    if not model.has(Experts, *RECURRENT_BLOCKS):
        kinds.add("dense")
    features = _runner_features(deployment)
    default = not kinds.isdisjoint(rules.v2_runner) and features.isdisjoint(rules.v1_features)
    is_required = "dspark" in features  # V1 has never had it (`use_v2_model_runner`)
    return bool(deployment.variable("VLLM_USE_V2_MODEL_RUNNER", default or is_required))


def _runner_features(deployment: VllmDeployment) -> set[str]:
    options, speculation, is_pipeline = (
        deployment.options,
        deployment.speculation,
        deployment.layout.pp > 1,
    )
    method = method_of(speculation) if speculation else ""
    features: dict[RunnerFeature, object] = {
        "parallel_eagle": options.parallel_drafting and method not in ("dflash", "dspark"),
        "pipelined_eagle3": method == "eagle3" and is_pipeline,
        "dbo": options.enable_dbo,
        "combined_dbo": options.enable_dbo and (options.enable_lora or speculation or is_pipeline),
        "elastic_ep": options.enable_elastic_ep,
        "sequence_parallelism": options.enable_sp and deployment.layout.tp > 1,
        "logits_processors": options.logits_processors,
        "every_mamba_block": options.mamba_cache_mode == "all",
    }
    return {method, *(name for name, holds in features.items() if holds)}


def _is_compiled(model: Model, deployment: VllmDeployment) -> bool:
    options, compilation = deployment.options, deployment.options.compilation
    by_default = Trait.RUNS_UNCOMPILED in traits_of(model, deployment.release)
    breaks_graphs = deployment.variable("VLLM_USE_BREAKABLE_CUDAGRAPH", by_default)
    is_off = options.enforce_eager or 0 in (compilation.mode, compilation.optimization_level)
    return not (is_off or breaks_graphs)


def _graph_mode(deployment: VllmDeployment, all_to_all: str | None) -> str:
    compilation = deployment.options.compilation
    if deployment.options.enforce_eager or all_to_all == "deepep_high_throughput":
        return "NONE"
    by_level: dict[int | None, str] = {0: "NONE", 1: "PIECEWISE"}
    default = by_level.get(compilation.optimization_level, "FULL_AND_PIECEWISE")
    return compilation.cudagraph_mode or default


def _mamba_cache_mode(model: Model, deployment: VllmDeployment) -> str:
    options, rules = deployment.options, deployment.release.budget
    caching = options.enable_prefix_caching
    if not (rules.hybrid_prefix_caching if caching is None else caching):
        return "none"
    asked = options.mamba_cache_mode
    every_block = asked == "all" or (asked != "align" and rules.mamba_caches_every_block)
    return "all" if every_block and model.has(Mamba1, Mamba2) else "align"
