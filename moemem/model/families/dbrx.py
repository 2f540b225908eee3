"""DBRX, whose config nests the attention and expert fields."""

from moemem.model.blocks.base import Norms
from moemem.model.blocks.feed_forward import Router
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import attention, decoder, experts


def dbrx(config: Config) -> Model:
    config = config.replacing(
        hidden_size=config.size("d_model"),
        num_attention_heads=config.size("n_heads"),
        num_key_value_heads=config.section("attn_config").size("kv_n_heads"),
    )
    block = attention(config, name="norm_attn_norm.attn", qkv_name="Wqkv", output_name="out_proj")
    fields = ("moe_num_experts", "moe_top_k", "ffn_hidden_size")
    routed = experts(config.section("ffn_config"), *fields, name="ffn.experts")
    norms = Norms(("norm_1", "norm_2"), bias=True)
    layer = (block, Router(routed.count, "ffn.router.layer"), routed, norms)
    return decoder(config, [layer] * config.layer_count("n_layers"))
