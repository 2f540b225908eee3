"""Ling and Ring 2.0."""

from moemem.model.blocks.feed_forward import Router
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import attention, experts, shared_experts
from moemem.model.families.deepseek import stack
from moemem.model.tensors import MODEL_DTYPE


def ling(config: Config) -> Model:
    block = attention(
        config,
        name="attention",
        qkv_name="query_key_value",
        output_name="dense",
        qkv_bias=config.flag("use_bias") or config.flag("use_qkv_bias"),
        output_bias=config.flag("use_bias"),
        qk_norm="head" if config.flag("use_qk_norm") else None,
    )
    routed = experts(
        config, "num_experts", scoring=config.text("score_function", default="softmax")
    )
    router = Router(
        routed.count,
        dtype="float32" if config.text("router_dtype", default="") == "fp32" else MODEL_DTYPE,
        score_bias=config.flag("moe_router_enable_expert_bias"),
    )
    width = config.size("moe_shared_expert_intermediate_size", default=routed.width)
    shared = shared_experts(width * config.count("num_shared_experts"))
    return stack(config, block, (router, routed, *shared))
