"""The rules that differ by release, with a record for each timeline in `model_specs/vllm/`.

Those files say what each rule means and where it was read. A key that is not a field here fails.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

RunnerFeature = Literal[
    "ngram",
    "ngram_gpu",
    "suffix",
    "medusa",
    "mlp_speculator",
    "draft_model",
    "parallel_eagle",
    "pipelined_eagle3",
    "dbo",
    "combined_dbo",  # beside LoRA, a draft or a pipeline
    "elastic_ep",
    "sequence_parallelism",
    "logits_processors",
    "every_mamba_block",
]


class WeightRules(NamedTuple):
    doubles_ungated_w13: bool
    ungated_formats: Sequence[str]
    retiles_fp8_blocks: bool
    pads_fp8_blocks_on_request: bool
    online_schemes: Sequence[str]
    pads_online_blocks: bool
    group_indices: bool
    marlin_pads_tiles: bool
    fused_parts_may_cut_blocks: bool
    gptq_biases: bool
    gptq_zeros_in_16_bits: bool
    widened_modules: Sequence[str]
    widens_all_but_fp8: bool
    keeps_untiled_scales: bool
    keeps_ngrams_on_host: bool
    w4a8_row_scales: bool
    widens_routers: bool
    multimodal_rotary_factor: int
    yarn_sets_length: bool
    vision_on_every_stage: bool
    one_sided_all2all_by_default: bool
    rounds_up_redundant_experts: bool
    has_pplx_and_naive: bool
    trtllm_takes_lora: bool


class SupportRules(NamedTuple):
    fp8: int
    online_fp8: int
    mxfp4: int
    modelopt_fp8: int
    modelopt_nvfp4: int
    modelopt_mxfp8: int
    modelopt_mixed: int
    deprecated_methods: Sequence[str]
    modelopt_signs: Sequence[str]
    fp8_kv_cache: int
    block_multiple: int
    sparse_attention_generations: Sequence[int]
    sparse_attention_takes_dcp: bool
    hybrid_dcp: Literal["never", "uncached", "always"]
    latent_dcp_takes_fp8: bool
    builds_latent_experts: bool
    dbo_backends: Sequence[str]
    connectors_take_expandable_segments: bool
    draft_model_shares_tp: bool
    has_v1_runner: bool


class BudgetRules(NamedTuple):
    profile: Literal["peak", "consumed"]
    sizes_after_warm_up: bool
    baseline_holds_cublas: bool
    loads_without_splitting: bool
    utilization: float
    block_size: int
    batch_defaults: Sequence[Sequence[int]]
    small_batch_gpus: Sequence[str]
    all_to_all_batch: int
    all_to_all_chunk: int
    moe_chunk: int
    keeps_moe_workspace: bool
    deep_gemm_input_bytes: int
    deep_gemm_pads_idle_experts: bool
    v2_runner: Sequence[str]
    v2_profiles_sampling: bool
    v2_samples_with_flashinfer: bool
    verification_chunk_bytes: int
    v2_estimates_graphs: bool
    estimates_graphs: bool
    can_estimate_graphs: bool
    top_p_sorts: bool
    largest_graph_sm100: int
    largest_prefill_graph_sm100: int
    wide_graph_architectures: Sequence[str]
    follows_checkpoint_kv_dtype: bool
    fp8_kv_on_sm100: Sequence[str]
    group_rounding: float
    windows_count_batches_in_flight: bool
    groups_chunked_attention: bool
    connectors_keep_groups: bool
    reserves_null_block: bool
    checks_block_override: bool
    state_block_for: Literal["graph", "none", "sequence"]
    hybrid_prefix_caching: bool
    mamba_caches_every_block: bool
    mamba_checkpoint_blocks: int
    mamba2_checkpoint_blocks: int
    delta_net_alignment: int
    layers_share_choices: bool
    hybrid_mla_alignment: int
    long_sparse_prefill_factor: int
    indexer_profiles_decode: bool
    interleaved_delta_nets: Sequence[str]
    indexer_logits_mib: int
    indexer_table_rows: Literal["none", "batch", "decodes"]
    indexers_keep_addresses: bool
    imported_mla_workspaces: int
    ragged_prefill_pins_workspace: bool
    shards_sparse_queries: bool
    cutlass_misses_padded_routes: bool
    eagle_ungroups_chunks: bool
    always_keeps_draft_states: bool
    fuses_all_reduce: bool
    reduces_with_flashinfer: bool
    all_reduce_takes_granules: bool
    lmcache_connector: str
    v1_features: Sequence[RunnerFeature]
    v2_always_widens_logits: bool
    batches_whole_image: bool
    mla_chunk_covers_sequences: bool
    flashinfer_prefill_bytes: int
    indexer_splits_context: bool
    nixl_ep_ranks: int
    lora_always_wraps_embeddings: bool
    offloads_online_weights: bool
