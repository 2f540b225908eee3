"""Qwen1.5-MoE, Qwen2-MoE and Qwen3-MoE, and OLMoE, which is built the same way."""

from moemem.model.blocks.attention import Attention
from moemem.model.blocks.base import Layer, Listed
from moemem.model.blocks.feed_forward import Router
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import (
    NORMS,
    attention,
    biased_attention,
    decoder,
    experts,
    mlp,
    shared_experts,
)
from moemem.model.tensors import Parameter, Role


def qwen2_moe(config: Config) -> Model:
    block = attention(config, qkv_bias=config.flag("qkv_bias", True))
    return _decoder(config, block, moe(config))


def qwen3_moe(config: Config) -> Model:
    block = biased_attention(config, qk_norm="head")
    return _decoder(config, block, moe(config, quantizable_router=True))


def olmoe(config: Config) -> Model:
    block = biased_attention(config, qk_norm="whole")
    return _decoder(config, block, moe(config, width="intermediate_size"))


def moe(
    config: Config, width: str = "moe_intermediate_size", *, quantizable_router: bool = False
) -> Layer:
    count = "num_experts" if not config.has("num_local_experts") else "num_local_experts"
    routed = experts(config, count, width=width, renormalize=config.flag("norm_topk_prob"))
    blocks: Layer = (Router(routed.count, quantizable=quantizable_router), routed)
    if shared := config.count("shared_expert_intermediate_size"):
        shape = (1, config.size("hidden_size"))
        gate = Listed((Parameter("mlp.shared_expert_gate.weight", Role.SHARED_EXPERTS, shape),))
        blocks += (*shared_experts(shared, "mlp.shared_expert"), gate)
    return blocks


def feed_forwards(config: Config, sparse: Layer) -> list[Layer]:
    dense = set(config.counts("mlp_only_layers"))
    step = config.size("decoder_sparse_step", default=1)
    return [
        (mlp(config),) if index in dense or (index + 1) % step else sparse
        for index in range(config.layer_count())
    ]


def _decoder(config: Config, block: Attention, sparse: Layer) -> Model:
    return decoder(config, ((block, *blocks, NORMS) for blocks in feed_forwards(config, sparse)))
