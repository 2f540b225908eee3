"""MiniMax-Text-01 and M1, M2, and M3 with its block-sparse attention and vision encoder."""

from dataclasses import replace

from moemem.model.blocks.base import Layer
from moemem.model.blocks.feed_forward import Router
from moemem.model.blocks.vision import Vision, clip_layer, layer_norm, table, two_layers
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import (
    NORMS,
    attention,
    decoder,
    experts,
    fused_input,
    language,
    mlp,
    shared_experts,
    with_vision,
)

# vLLM profiles an image of 3,584 pixels a side, and 32 pairs of frames of 2,184. A token covers 28
# (models/minimax_m3/common/mm_preprocess.py).
_IMAGE_TOKENS = (3584 // 28) ** 2
_VIDEO_TOKENS = 32 * (2184 // 28) ** 2


def minimax_text(config: Config) -> Model:
    from moemem.model.blocks.recurrent import LightningAttention  # M2 and M3 should start fast

    full, count = attention(config), config.layer_count()
    linear = LightningAttention(full.heads, full.head_dim)
    if config.has("attn_type_list"):  # as the checkpoints with code of their own spell it
        mixers = [
            full if each else linear for each in config.counts_by_layer("attn_type_list", count)
        ]
    else:
        kinds = {"full_attention": full, "linear_attention": linear}
        mixers = config.kinds_by_layer("layer_types", count, kinds)
    name = "block_sparse_moe.experts"
    routed = experts(config, "num_local_experts", width="intermediate_size", name=name)
    router = Router(routed.count, "block_sparse_moe.gate", "float32")
    layers = ((mixer, router, routed, NORMS) for mixer in mixers)
    return decoder(config, layers, head_dtype="float32")


def minimax_m2(config: Config) -> Model:
    layer = (attention(config, qk_norm="split"), *_moe(config), NORMS)
    return decoder(config, [layer] * config.layer_count())


def minimax_m3(config: Config) -> Model:
    return with_vision(minimax_m3_text(language(config)), _vision(config))


def minimax_m3_text(config: Config) -> Model:
    count, index = config.layer_count(), config.section("sparse_attention_config")
    full = attention(config, qk_norm="head")
    if index.values:
        indexed = replace(full, index_dim=index.size("sparse_index_dim"))
        is_indexed = index.counts_by_layer("sparse_attention_freq", count)
        is_sparse = config.counts_by_layer("moe_layer_freq", count)
    else:  # as transformers saves it
        indexed = replace(full, index_dim=config.size("index_head_dim"))
        kinds = {"full_attention": 0, "minimax_m3_sparse": 1, "indexed_attention": 1}
        is_indexed = config.kinds_by_layer("layer_types", count, kinds)
        is_sparse = config.kinds_by_layer("mlp_layer_types", count, {"dense": 0, "sparse": 1})
    shared = shared_experts(config.size("intermediate_size"), "block_sparse_moe.shared_experts")
    sparse = (*_moe(config, activation="swigluoai_uninterleave"), *shared)
    dense = (mlp(config, "dense_intermediate_size"),)
    layers = (
        (indexed if is_indexed[i] else full, *(sparse if is_sparse[i] else dense), NORMS)
        for i in range(count)
    )
    draft = (fused_input(config.size("hidden_size")), indexed, *sparse, NORMS)
    drafts = (draft,) * config.count("num_mtp_modules", most=64)
    return decoder(config, layers, draft_layers=drafts, draft_prefix="model.mtp.layers")


def _moe(config: Config, activation: str = "silu") -> Layer:
    routed = experts(
        config,
        "num_local_experts",
        width="intermediate_size",
        name="block_sparse_moe.experts",
        activation=activation,
        scoring="sigmoid",
    )
    return (Router(routed.count, "block_sparse_moe.gate", "float32", score_bias=True), routed)


def _vision(model: Config) -> Vision:
    config = model.section("vision_config")
    width, heads, patch = map(config.size, ("hidden_size", "num_attention_heads", "patch_size"))
    mlp_width, outputs = config.size("intermediate_size"), config.size("projection_dim")
    compression = config.section("img_token_compression_config")
    merge = compression.size("spatial_merge_size") ** 2
    pixels = config.size("num_channels") * compression.size("temporal_patch_size") * patch**2
    middle = model.size("projector_hidden_size", default=outputs)
    projector, merger = "multi_modal_projector.linear", "patch_merge_mlp.linear"
    layer = clip_layer(width, heads, mlp_width)
    ends = (
        table("vision_tower.patch_embedding.weight", width, pixels)._replace(dtype="float32"),
        *layer_norm("vision_tower.pre_layrnorm", width),
        *two_layers(f"{projector}_1", f"{projector}_2", width, middle, outputs),
        *two_layers(f"{merger}_1", f"{merger}_2", outputs * merge, middle, outputs),
    )
    sizes = (config.layer_count(), width, heads, mlp_width, patch, merge)
    return Vision(
        "vision_tower.vision_model.encoder.layers",
        *sizes,
        layer,
        ends,
        tokens_per_image=_IMAGE_TOKENS,
        tokens_per_video=_VIDEO_TOKENS,
        frames_per_patch=compression.size("temporal_patch_size"),
    )
