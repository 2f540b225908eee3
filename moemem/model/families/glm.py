"""GLM-4.5 to 4.7, 4.5V and 5.3-Flash, and Solar Open. GLM-5 to 5.3 are built as DeepSeek V3.2."""

from dataclasses import replace

from moemem.model.blocks.base import Block, Layer
from moemem.model.blocks.vision import (
    Vision,
    dense,
    gated_mlp,
    layer_norm,
    self_attention,
    table,
    unquantized,
)
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import (
    NORMS,
    attention,
    biased_attention,
    decoder,
    hyper_connections,
    language,
    next_token_layers,
    with_vision,
)
from moemem.model.families.deepseek import (
    balanced,
    deepseek,
    feed_forward,
    latent_attention,
    moe,
    stack,
)
from moemem.model.families.kimi import delta_attention
from moemem.model.tensors import Axis, Module


def glm4_moe(config: Config) -> Model:
    config = balanced(config).with_defaults(partial_rotary_factor=0.5)
    qk_norm = "head" if config.flag("use_qk_norm") else None
    block = attention(config, qkv_bias=config.flag("attention_bias"), qk_norm=qk_norm)
    return stack(config, block, moe(config, "float32"), tied_head=False)  # its code never ties


def solar_open(config: Config) -> Model:
    return stack(config, biased_attention(config), moe(balanced(config), "float32"))


def glm4_moe_lite(config: Config) -> Model:
    return deepseek(balanced(config).with_defaults(first_k_dense_replace=1), "float32")


def glm4v_moe(config: Config) -> Model:
    vision = config.section("vision_config")
    positions = (vision.size("image_size") // vision.size("patch_size")) ** 2
    embedding = table("visual.embeddings.weight", positions, vision.size("hidden_size"))
    encoder = _vision(vision, "out_hidden_size", "intermediate_size", embedding)
    return with_vision(glm4_moe(language(config)), encoder)


def glm5_next(model: Config) -> Model:
    vision = _vision(
        model.section("vision_config"), "intermediate_size", "projection_intermediate_size"
    )
    kept = replace(vision, layer=unquantized(*vision.layer), ends=unquantized(*vision.ends))
    return with_vision(glm5_next_text(language(model)), kept)


def glm5_next_text(config: Config) -> Model:
    count, sparse, full = config.layer_count(), moe(config), latent_attention(config)
    kinds: dict[str, Block] = {"linear_attention": delta_attention(config)}
    kinds |= dict.fromkeys(("deepseek_sparse_attention", "indexed_attention"), full)
    mixers, mixing = config.kinds_by_layer("layer_types", count, kinds), hyper_connections(config)

    def layer(index: int) -> Layer:
        return (mixers[index], *feed_forward(config, sparse, index), mixing, NORMS)

    return decoder(
        config,
        map(layer, range(count)),
        residual_streams=config.size("hc_mult"),
        draft_layers=next_token_layers(config, lambda _: (full, *sparse, NORMS)),
    )


def _vision(config: Config, mlp_field: str, merger_field: str, *more: Module) -> Vision:
    width, heads, patch = map(config.size, ("hidden_size", "num_heads", "patch_size"))
    mlp_width, outputs = config.size(mlp_field), config.size("out_hidden_size")
    merge, bias = config.size("spatial_merge_size") ** 2, config.flag("attention_bias")
    pixels = config.size("in_channels", default=3) * config.size("temporal_patch_size") * patch**2
    layer = (
        *layer_norm("norm1", width, bias=False),
        *layer_norm("norm2", width, bias=False),
        *self_attention("attn.qkv", "attn.proj", width, heads, bias=bias),
        *gated_mlp("mlp", width, mlp_width, bias=bias),
    )
    ends = (
        *unquantized(dense("visual.patch_embed.proj", pixels, width)),
        *layer_norm("visual.post_layernorm", width, bias=False),
        *unquantized(dense("visual.downsample", width * merge, outputs)),
        dense("visual.merger.proj", outputs, Axis("vision output channels", outputs), bias=False),
        *layer_norm("visual.merger.post_projection_norm", outputs),
        *gated_mlp("visual.merger", outputs, config.size(merger_field), bias=False),
        *more,
    )
    depth = config.layer_count("depth")
    sizes = (depth, width, heads, mlp_width, patch, merge)
    return Vision(
        "visual.blocks", *sizes, layer, ends, frames_per_patch=config.size("temporal_patch_size")
    )
