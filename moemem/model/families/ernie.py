"""ERNIE 4.5 MoE."""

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
    shared_experts,
)


def ernie_moe(config: Config) -> Model:
    config = config.with_defaults(max_position_embeddings=131_072)
    count, block = config.layer_count(), attention(config, qkv_bias=config.flag("use_bias"))
    # Softmax scores with a balancing bias are a routing rule of this family's own.
    routed = experts(config, "moe_num_experts", "moe_k", scoring="biased softmax")
    shared = shared_experts(routed.width * config.count("moe_num_shared_experts"))
    sparse = (Router(routed.count, dtype="float32", score_bias=True), routed, *shared)
    first, interval = (
        config.count("moe_layer_start_index"),
        config.size("moe_layer_interval", default=1),
    )
    to_the_end = str(config.values.get("moe_layer_end_index")) in ("None", "-1")
    last = count - 1 if to_the_end else config.count("moe_layer_end_index")

    def layer(index: int) -> Layer:
        is_sparse = first <= index <= last and (index + 1) % interval == 0
        return (block, *(sparse if is_sparse else (mlp(config),)), NORMS)

    drafts = next_token_layers(config, layer)
    return decoder(config, map(layer, range(count)), tied=True, draft_layers=drafts)
