"""Step 3.5 and 3.7: sliding layers with more heads than the full ones, and a gate on each head."""

from dataclasses import replace

from moemem.model.blocks.base import Layer
from moemem.model.blocks.feed_forward import Router
from moemem.model.blocks.vision import Vision, clip_layer, dense, table, unquantized
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import (
    NORMS,
    attention,
    decoder,
    experts,
    first_of_kind,
    language,
    mlp,
    next_token_layers,
    rotary,
    shared_experts,
    window,
    with_vision,
)
from moemem.model.tensors import Axis

_MLP_RATIO = 8960 / 1536  # the default of its config class
_MERGE = 16  # two convolutions each halve both sides


def step3p5(config: Config) -> Model:
    count = config.layer_count()
    gate = "head" if config.flag("use_head_wise_attn_gate") else None
    config = config.renaming(moe_num_experts="n_routed_experts", moe_top_k="num_experts_per_tok")
    other = first_of_kind(config, "sliding_attention")
    other = other.replacing(**config.section("attention_other_setting").values)
    full = attention(config, qk_norm="head", output_gate=gate)
    sliding = attention(other, qk_norm="head", output_gate=gate, window=window(config))
    kinds = {"full_attention": full, "sliding_attention": sliding}
    mixers = config.kinds_by_layer("layer_types", count, kinds)
    routed = experts(config, "moe_num_experts", "moe_top_k", name="moe.experts", scoring="sigmoid")
    router = Router(routed.count, "moe.gate", "float32", score_bias=True)
    sparse = (router, routed, *shared_experts(config.size("share_expert_dim"), "share_expert"))
    listed = config.values.get("moe_layers_enum")
    if isinstance(listed, str):
        config = config.replacing(moe_layers_enum=listed.split(","))
    named = [i for i, kind in enumerate(config.items("mlp_layer_types")) if kind == "sparse"]
    sparse_layers = set(config.counts("moe_layers_enum") or named or range(1, count))

    def layer(index: int) -> Layer:
        mixer = mixers[index] if index < count else sliding
        return (mixer, *(sparse if index in sparse_layers else (mlp(config),)), NORMS)

    tables = rotary(config, full.head_dim // 2) + rotary(config, sliding.head_dim)
    drafts = next_token_layers(config, layer)
    return decoder(config, map(layer, range(count)), rotary=tables, draft_layers=drafts)


def step3p7(config: Config) -> Model:
    text = replace(step3p5(language(config)), inner_architecture="Step3p5ForCausalLM")
    return with_vision(text, _vision(config.section("vision_config"), text.hidden_size))


def _vision(config: Config, hidden: int) -> Vision:
    width, heads = config.size("width", "hidden_size"), config.size("heads", "num_attention_heads")
    mlp_width = round(width * config.factor("mlp_ratio", _MLP_RATIO))
    patch = config.size("patch_size")
    ends = unquantized(
        table(
            "vision_model.positional_embedding", (config.size("image_size") // patch) ** 2, width
        ),
        dense("vision_model.conv1", 3 * patch**2, width, bias=False),
        dense("vision_model.vit_downsampler1", 9 * width, 2 * width),
        dense("vision_model.vit_downsampler2", 9 * 2 * width, 4 * width),
        dense("vit_large_projector", 4 * width, Axis("hidden channels", hidden), bias=False),
    )
    layer = unquantized(*clip_layer(width, heads, mlp_width))
    depth = config.layer_count("layers", "num_hidden_layers")
    sizes = (depth, width, heads, mlp_width, patch, _MERGE)
    return Vision("vision_model.transformer.resblocks", *sizes, layer, ends, modalities=("image",))
