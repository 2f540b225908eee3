"""The `vllm serve` flags that touch memory, as the user gave them.

None leaves vLLM's default, and so does `auto`. Names of dtypes and back ends are in lower case.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from moemem.engines.values import count, count_or_zero, fraction, ranks
from moemem.engines.values import flag_field as _flag
from moemem.engines.vllm.connectors import Transfer, read_transfer
from moemem.engines.vllm.flags import values
from moemem.engines.vllm.flags.values import boolean, choice, json_object, tokens
from moemem.model.speculation import Speculation
from moemem.weights.layout import Layout

_MOST_GIB = 2**20


class Compilation(NamedTuple):
    """`--compilation-config`, `-O` and the flags that feed them."""

    mode: int | None = None
    cudagraph_mode: str | None = None  # "NONE", "PIECEWISE", "FULL_DECODE_ONLY", ...
    capture_sizes: tuple[int, ...] | None = None
    max_capture_size: int | None = None
    optimization_level: int | None = None


def _gibibytes(value: Any) -> float:
    with suppress(ValueError):
        if 0 <= (size := float(value)) <= _MOST_GIB:
            return size
    raise ValueError(f"a size in GiB, from 0 to {_MOST_GIB:,}.")


def _has_sequence_parallelism(pass_config: Any) -> bool:
    return boolean(json_object(pass_config).get("enable_sp") or False)


@dataclass(frozen=True, repr=False)  # writing one for so many fields would slow every start
class ServeOptions:
    """The flags that touch memory, as they were given."""

    revision: str | None = _flag(str)
    hf_overrides: Mapping[str, Any] = field(default_factory=dict)
    dtype: str | None = _flag(values.dtype)
    quantization: str | None = _flag(str.lower)
    allow_deprecated_quantization: bool = _flag(boolean, default=False)
    load_format: str | None = _flag(str.lower)
    trust_remote_code: bool = _flag(boolean, default=False)

    tensor_parallel_size: int = _flag(ranks, default=1)
    data_parallel_size: int = _flag(ranks, default=1)
    pipeline_parallel_size: int = _flag(ranks, default=1)
    decode_context_parallel_size: int = _flag(ranks, default=1)
    enable_expert_parallel: bool = _flag(boolean, default=False)
    enable_eplb: bool = _flag(boolean, default=False)
    num_redundant_experts: int = _flag(
        count_or_zero, "eplb-config.num_redundant_experts", default=0
    )
    nnodes: int | None = _flag(ranks)
    data_parallel_size_local: int | None = _flag(count_or_zero)
    all2all_backend: str | None = _flag(choice("all2all-backend"), "VLLM_ALL2ALL_BACKEND")
    enable_elastic_ep: bool = _flag(boolean, default=False)
    enable_dbo: bool = _flag(boolean, default=False)

    moe_backend: str | None = _flag(choice("moe-backend"), "kernel-config.moe_backend")
    attention_backend: str | None = _flag(
        choice("attention-backend"), "attention-config.backend", "VLLM_ATTENTION_BACKEND"
    )

    max_model_len: int | Literal["auto"] | None = _flag(values.length)
    max_num_seqs: int | None = _flag(count)
    max_num_batched_tokens: int | None = _flag(tokens)
    enable_chunked_prefill: bool | None = _flag(boolean)
    async_scheduling: bool | None = _flag(boolean)
    performance_mode: str | None = _flag(choice("performance-mode"))

    gpu_memory_utilization: float | None = _flag(fraction)
    kv_cache_memory_bytes: int | None = _flag(values.size_or_none)
    num_gpu_blocks_override: int | None = _flag(count)
    enable_extensible_kv_cache: bool | None = _flag(boolean)
    kv_cache_dtype: str | None = _flag(choice("kv-cache-dtype"))
    indexer_kv_dtype: str | None = _flag(
        choice("indexer-kv-dtype"), "attention-config.indexer_kv_dtype"
    )
    block_size: int | None = _flag(count)
    enable_prefix_caching: bool | None = _flag(boolean)
    disable_hybrid_kv_cache_manager: bool | None = _flag(boolean)
    disable_sliding_window: bool = _flag(boolean, default=False)
    mamba_cache_mode: str | None = _flag(choice("mamba-cache-mode"))
    mamba_cache_dtype: str | None = _flag(choice("mamba-dtype"))
    mamba_ssm_cache_dtype: str | None = _flag(choice("mamba-dtype"))
    sparse_mla_shard_q: bool = _flag(boolean, "attention-config.sparse_mla_shard_q", default=True)
    sparse_mla_prefill_workspace_factor: int | None = _flag(
        count, "attention-config.sparse_mla_prefill_workspace_factor"
    )

    kv_transfer_config: Transfer | None = _flag(read_transfer)
    kv_offloading_size: float = _flag(_gibibytes, default=0)
    kv_offloading_backend: str | None = _flag(str.lower)
    enable_sleep_mode: bool = _flag(boolean, default=False)
    enable_cumem_allocator: bool = _flag(boolean, default=False)

    cpu_offload_gb: float = _flag(_gibibytes, default=0)
    cpu_offload_params: tuple[str, ...] = _flag(tuple, default=())
    offload_group_size: int = _flag(count_or_zero, default=0)
    offload_num_in_group: int = _flag(count, default=1)
    offload_prefetch_step: int = _flag(count, default=1)
    offload_params: tuple[str, ...] = _flag(tuple, default=())

    enable_lora: bool = _flag(boolean, default=False)
    max_loras: int = _flag(count, default=1)
    max_lora_rank: int = _flag(count, default=16)
    max_expert_lora_rank: int | None = _flag(count)
    fully_sharded_loras: bool = _flag(boolean, default=False)
    enable_moe_shared_loras: bool = _flag(boolean, default=False)
    enable_lora_embedding_modules: bool = _flag(boolean, default=False)
    lora_target_modules: tuple[str, ...] = _flag(tuple, default=())

    disable_custom_all_reduce: bool = _flag(boolean, default=False)
    enforce_eager: bool = _flag(boolean, default=False)
    compilation: Compilation = field(default_factory=Compilation)
    speculation: Speculation | None = None
    # Whole, so that a remedy can write it again with one more key.
    speculative_config: Mapping[str, Any] = _flag(json_object, default_factory=dict, compare=False)
    draft_moe_backend: str | None = _flag(str.lower, "speculative-config.moe_backend")
    draft_tp: int | None = _flag(count, "speculative-config.draft_tensor_parallel_size")
    parallel_drafting: bool = _flag(boolean, "speculative-config.parallel_drafting", default=False)
    enable_sp: bool = _flag(
        _has_sequence_parallelism, "compilation-config.pass_config", default=False
    )
    logits_processors: bool = _flag(bool, default=False)

    language_model_only: bool = _flag(boolean, default=False)
    limit_mm_per_prompt: Mapping[str, int] = _flag(values.media_limits, default_factory=dict)
    mm_processor_kwargs: Mapping[str, Any] = _flag(json_object, default_factory=dict)
    mm_encoder_tp_mode: str | None = _flag(choice("mm-encoder-tp-mode"))
    skip_mm_profiling: bool = _flag(boolean, default=False)

    environment: Mapping[str, str] = field(default_factory=dict)  # only VLLM_* names that matter
    unsized: Mapping[str, Any] = field(default_factory=dict)  # flag: value; touches memory, no rule

    # These change no size, only which GPUs one machine must have.
    uses_ray: bool = field(default=False, compare=False)
    is_one_replica: bool = field(default=False, compare=False)  # the others are started apart

    # Remarks on the input. Every result passes the warnings on.
    warnings: tuple[str, ...] = field(default=(), compare=False)
    # Each flag that the release lacks, with its warning.
    missing_flags: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def layout(self) -> Layout:
        return Layout(
            self.tensor_parallel_size,
            self.data_parallel_size,
            self.pipeline_parallel_size,
            self.enable_expert_parallel,
        )
