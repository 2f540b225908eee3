"""Hunyuan-A13B, whose config has a list for each layer where others have a number, and Hy3."""

from moemem.errors import UnsupportedError
from moemem.model.blocks.base import Layer
from moemem.model.blocks.feed_forward import Router
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import (
    NORMS,
    attention,
    biased_attention,
    decoder,
    experts,
    shared_experts,
)
from moemem.model.families.deepseek import stack

_BY_LAYER = ("num_experts", "moe_topk", "moe_intermediate_size", "num_shared_expert")


def hunyuan_moe(config: Config) -> Model:
    if config.flag("use_cla") or config.flag("use_mla"):
        raise UnsupportedError(f"{config.where}: moemem cannot size use_cla or use_mla.")
    config = config.with_defaults(
        moe_intermediate_size=config.size("intermediate_size"), num_shared_expert=1
    )
    count = config.layer_count()
    block = biased_attention(config, qk_norm="head" if config.flag("use_qk_norm", True) else None)
    columns = {field: config.counts_by_layer(field, count) for field in _BY_LAYER}

    def layer(index: int) -> Layer:
        own = config.replacing(**{field: column[index] for field, column in columns.items()})
        routed = experts(own, "num_experts", "moe_topk")
        width = own.size("intermediate_size") * own.count("num_shared_expert")
        shared = shared_experts(width * own.flag("use_mixed_mlp_moe", True), "mlp.shared_mlp")
        return (block, Router(routed.count, "mlp.gate.wg"), routed, *shared, NORMS)

    return decoder(config, map(layer, range(count)))


def hy_v3(config: Config) -> Model:
    config = config.renaming(moe_intermediate_size="expert_hidden_dim")
    block = attention(config, qk_norm="head" if config.flag("qk_norm", True) else None)
    routed = experts(config, "num_experts", scoring="sigmoid")
    router = Router(routed.count, "mlp.router.gate", "float32", score_bias=True)
    shared = shared_experts(routed.width * config.count("num_shared_experts"), "mlp.shared_mlp")
    return stack(config.with_defaults(first_k_dense_replace=1), block, (router, routed, *shared))
