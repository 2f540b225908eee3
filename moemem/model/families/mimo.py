"""MiMo-V2-Flash: short windows with sinks and more KV heads, and values narrower than keys."""

from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import NORMS, attention, decoder, mlp, rotary, rotary_dim
from moemem.model.families.deepseek import moe


def mimo_v2(config: Config) -> Model:
    count, bias = config.layer_count(), config.flag("attention_bias")
    full = attention(config, value_dim=config.size("v_head_dim"), qkv_bias=bias)
    sliding = attention(
        config.renaming(
            num_attention_heads="swa_num_attention_heads",
            num_key_value_heads="swa_num_key_value_heads",
            head_dim="swa_head_dim",
        ),
        value_dim=config.size("swa_v_head_dim"),
        qkv_bias=bias,
        sinks=config.flag("add_swa_attention_sink_bias"),
        window=config.size("sliding_window_size", "sliding_window"),
    )
    sparse, dense = moe(config, "float32"), (mlp(config),)
    is_sliding = config.counts_by_layer("hybrid_layer_pattern", count)
    is_sparse = config.counts_by_layer("moe_layer_freq", count)
    layers = (
        (sliding if is_sliding[i] else full, *(sparse if is_sparse[i] else dense), NORMS)
        for i in range(count)
    )
    # The two kinds of layer have different rotary bases.
    return decoder(config, layers, rotary=2 * rotary(config, rotary_dim(config, full.head_dim)))
