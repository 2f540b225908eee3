"""DeepSeek V4: compressed attention, hyper-connections, and first layers that route by token."""

from dataclasses import replace
from typing import Any

from moemem.model.blocks.base import Layer, Listed, Norms
from moemem.model.blocks.compressed import CompressedAttention
from moemem.model.blocks.feed_forward import Experts, Router
from moemem.model.config import MAX_EXPERTS, Config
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
from moemem.model.tensors import Linear, Parameter, Role

_INDEXED_RATIO = 4
_DSPARK_LAYERS = 3  # vLLM's default, in models/deepseek_v4/nvidia/dspark.py


def deepseek_v4(config: Config) -> Model:
    count, streams = config.layer_count(), config.size("hc_mult")
    ratios = _ratios(config, count)
    hashing = config.count("num_hash_layers") or config.items("mlp_layer_types").count("hash_moe")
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
        hashed = index < hashing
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
        dspark_layers=_dspark(config, layer(count)),
    )
    shape = (streams, streams * model.hidden_size)
    mix = Parameter("model.hc_head_fn", Role.OTHER, shape, "float32")
    return replace(model, outlet=(*model.outlet, mix))


def _ratios(config: Config, count: int) -> list[int]:
    """A list of numbers as published, and a kind for each layer once transformers has saved it."""
    rates = config.section("compress_rates")
    if config.has("compress_ratios") or not rates.values:
        return config.counts_by_layer("compress_ratios", count)
    kinds = {"sliding_attention": 0} | {kind: rates.size(kind) for kind in rates.values}
    return config.kinds_by_layer("layer_types", count, kinds)


def _dspark(config: Config, layer: Layer) -> tuple[Layer, ...]:
    """Whole decoder layers, the first of which projects the states of a few of the model's."""
    hidden = config.size("hidden_size")
    count = config.count("n_mtp_layers", most=64) or _DSPARK_LAYERS
    taps = len(config.counts("dspark_target_layer_ids")) or _DSPARK_LAYERS
    narrower = {
        "count": config.count("dspark_n_routed_experts", most=MAX_EXPERTS),
        "top_k": config.count("dspark_num_experts_per_tok"),
    }
    changes: dict[str, Any] = {field: size for field, size in narrower.items() if size}
    layer = tuple(replace(each, **changes) if isinstance(each, Experts) else each for each in layer)
    projection = Listed((Linear("main_proj", Role.OTHER, taps * hidden, (hidden,)),))
    return ((projection, *layer), *[layer] * (count - 1))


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
