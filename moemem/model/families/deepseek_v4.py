"""DeepSeek V4: compressed attention, hyper-connections, and first layers that route by token."""

from dataclasses import replace

from moemem.model.blocks.base import Layer, Listed, Norms
from moemem.model.blocks.compressed import CompressedAttention
from moemem.model.blocks.feed_forward import Router
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import (
    decoder,
    experts,
    hyper_connections,
    next_token_layers,
    rotary,
    shared_experts,
)
from moemem.model.families.deepseek import indexer
from moemem.model.tensors import Parameter, Role

_INDEXED_RATIO = 4


def deepseek_v4(config: Config) -> Model:
    count, streams = config.layer_count(), config.size("hc_mult")
    ratios = config.counts_by_layer("compress_ratios", count)
    routed = experts(config, "n_routed_experts", name="ffn.experts", scoring="sqrtsoftplus")
    shared = shared_experts(
        routed.width * config.count("n_shared_experts"),
        "ffn.shared_experts",
        names=("w1", "w3", "w2"),
    )
    table = (config.size("vocab_size"), routed.top_k)
    by_token = Listed((Parameter("ffn.gate.tid2eid", Role.ROUTERS, table, "int32"),))
    rest = (routed, *shared, hyper_connections(config), Norms(("attn_norm", "ffn_norm")))

    def layer(index: int) -> Layer:
        hashed = index < config.count("num_hash_layers")
        router = Router(routed.count, "ffn.gate", score_bias=not hashed)
        block = compressed_attention(config, ratios[index] if index < count else 0)
        if block.ratio == _INDEXED_RATIO:
            block = replace(block, indexer=indexer(config))
        return (block, router, *([by_token] if hashed else []), *rest)

    # Layers that compress use another rotary base, and so another table.
    tables = len({bool(ratio) for ratio in ratios})
    model = decoder(
        config,
        map(layer, range(count)),
        rotary=tables * rotary(config, config.size("qk_rope_head_dim"), "float32"),
        residual_streams=streams,
        draft_layers=next_token_layers(config, layer),
    )
    shape = (streams, streams * model.hidden_size)
    mix = Parameter("model.hc_head_fn", Role.OTHER, shape, "float32")
    return replace(model, outlet=(*model.outlet, mix))


def compressed_attention(config: Config, ratio: int) -> CompressedAttention:
    return CompressedAttention(
        heads=config.size("num_attention_heads"),
        head_dim=config.size("head_dim"),
        rope_dim=config.size("qk_rope_head_dim"),
        query_rank=config.size("q_lora_rank"),
        output_rank=config.size("o_lora_rank"),
        output_groups=config.size("o_groups"),
        window=config.size("sliding_window"),
        ratio=ratio,
    )
