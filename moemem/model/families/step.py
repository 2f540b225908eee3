"""Step-3.5-Flash: sliding layers with more heads than the full ones, and a gate on each head."""

from moemem.model.blocks.base import Layer
from moemem.model.blocks.feed_forward import Router
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import (
    NORMS,
    attention,
    decoder,
    experts,
    mlp,
    next_token_layers,
    rotary,
    shared_experts,
    window,
)


def step3p5(config: Config) -> Model:
    count = config.layer_count()
    gate = "head" if config.flag("use_head_wise_attn_gate") else None
    other = config.replacing(**config.section("attention_other_setting").values)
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
    sparse_layers = set(config.counts("moe_layers_enum") or range(1, count))

    def layer(index: int) -> Layer:
        mixer = mixers[index] if index < count else sliding
        return (mixer, *(sparse if index in sparse_layers else (mlp(config),)), NORMS)

    tables = rotary(config, full.head_dim // 2) + rotary(config, sliding.head_dim)
    drafts = next_token_layers(config, layer)
    return decoder(config, map(layer, range(count)), rotary=tables, draft_layers=drafts)
