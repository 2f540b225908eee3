"""Gemma 4: wider heads on the full-attention layers, and experts beside each dense MLP."""

from dataclasses import replace

from moemem.errors import UnsupportedError
from moemem.model.blocks.base import Layer, Listed, Norms
from moemem.model.blocks.feed_forward import Router
from moemem.model.blocks.vision import Vision, dense, layer_norm, table, unquantized
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import (
    biased_attention,
    decoder,
    experts,
    first_of_kind,
    language,
    mlp,
    window,
    with_vision,
)
from moemem.model.families.gemma import GEMMA_NORMS
from moemem.model.tensors import Parameter, Role

_MOE_NORMS = Norms(
    ("pre_feedforward_layernorm_2", "post_feedforward_layernorm_1", "post_feedforward_layernorm_2")
)
# 32 frames, each of 70 soft tokens, 2 markers and 6 for its time (models/gemma4_mm.py).
_VIDEO_TOKENS = 32 * (70 + 2 + 6)


def gemma4(config: Config) -> Model:
    if config.has("audio_config"):
        raise UnsupportedError(f"{config.where}: moemem cannot size Gemma 4's audio encoder.")
    text = gemma4_text(language(config))
    return with_vision(text, _vision(config.section("vision_config"), text.hidden_size))


def diffusion_gemma(config: Config) -> Model:
    text = language(config).replacing(attention_k_eq_v=True)
    model, width = gemma4_text(text), text.size("intermediate_size")
    shape = (3, config.size("self_conditioning_size", default=width), model.hidden_size)
    model = replace(model, inlet=(Parameter("self_conditioning", Role.OTHER, shape),))
    return with_vision(model, _vision(config.section("vision_config"), model.hidden_size))


def gemma4_text(config: Config) -> Model:
    for field in ("hidden_size_per_layer_input", "num_kv_shared_layers"):
        if config.values.get(field):
            raise UnsupportedError(f"{config.where}: moemem cannot size Gemma 4 with {field}.")
    if config.section("per_layer_config").values:
        wide = first_of_kind(config, "full_attention")
    else:
        wide = config.replacing(head_dim=config.size("global_head_dim"))
        if config.flag("attention_k_eq_v"):
            wide = wide.renaming(num_key_value_heads="num_global_key_value_heads")
    block, full = (biased_attention(each, qk_norm="head") for each in (config, wide))
    kinds = {"sliding_attention": replace(block, window=window(config)), "full_attention": full}
    rest = (mlp(config), GEMMA_NORMS, *(_moe(config) if config.has("num_experts") else ()))
    mixers = config.kinds_by_layer("layer_types", config.layer_count(), kinds)
    return decoder(config, ((mixer, *rest) for mixer in mixers), tied=True)


def _moe(config: Config) -> Layer:
    config = config.renaming(moe_intermediate_size="expert_intermediate_size")
    routed = experts(
        config,
        "num_experts",
        "top_k_experts",
        name="experts",
        activation="gelu_tanh",
        scoring="own",
    )
    scales = (
        Parameter("scale", Role.ROUTERS, (config.size("hidden_size"),)),
        Parameter("per_expert_scale", Role.ROUTERS, (routed.count,)),
    )
    return (Router(routed.count, "router.proj"), Listed(scales, "router"), routed, _MOE_NORMS)


def _vision(config: Config, hidden: int) -> Vision:
    """It runs in transformers' own modules, so it is neither split nor quantized."""
    width, heads, patch = map(config.size, ("hidden_size", "num_attention_heads", "patch_size"))
    mlp_width, head_dim = config.size("intermediate_size"), config.size("head_dim")
    queries, keys = heads * head_dim, config.size("num_key_value_heads") * head_dim
    layer = unquantized(
        dense("self_attn.qkv_proj", width, queries, keys, keys, bias=False),
        dense("self_attn.o_proj", queries, width, bias=False),
        table("self_attn.qk_norms", 2, head_dim),
        dense("mlp.gate_up_proj", width, mlp_width, mlp_width, bias=False),
        dense("mlp.down_proj", mlp_width, width, bias=False),
        *(weight for name in GEMMA_NORMS.names for weight in layer_norm(name, width, bias=False)),
    )
    positions = config.size("position_embedding_size")
    ends = unquantized(
        table("vision_tower.position_embedding_table", 2, positions, width),
        dense("vision_tower.patch_embedder.input_proj", 3 * patch**2, width, bias=False),
        dense("embed_vision.embedding_projection", width, hidden, bias=False),
    )
    merge, tokens = config.size("pooling_kernel_size") ** 2, config.count("default_output_length")
    sizes = (config.layer_count(), width, heads, mlp_width, patch, merge)
    return Vision(
        "vision_tower.encoder.layers",
        *sizes,
        layer,
        ends,
        tokens_per_image=tokens or None,
        tokens_per_video=_VIDEO_TOKENS,
    )
