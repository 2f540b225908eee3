"""Mixtral, and Phi-3.5-MoE, which adds biases and its own routing."""

from dataclasses import replace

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
    window,
)
from moemem.model.tensors import norm


def mixtral(config: Config) -> Model:
    layer = (attention(config, window=window(config)), *_moe(config, "softmax"), NORMS)
    return decoder(config, [layer] * config.layer_count())


def phi_moe(config: Config) -> Model:
    block = biased_attention(config, window=window(config))
    layer = (block, *_moe(config, "sparsemixer"), replace(NORMS, bias=True))
    outlet = tuple(norm("model.norm", config.size("hidden_size"), bias=True))
    return decoder(config, [layer] * config.layer_count(), outlet=outlet, head_bias=True)


def _moe(config: Config, scoring: str) -> Layer:
    name = "block_sparse_moe.experts"
    routed = experts(
        config, "num_local_experts", width="intermediate_size", name=name, scoring=scoring
    )
    return (Router(routed.count, "block_sparse_moe.gate"), routed)
