"""Arcee's Trinity: gated attention, mostly in windows, with a norm on each side of a block."""

from moemem.model.blocks.base import Norms
from moemem.model.blocks.feed_forward import Router
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import (
    NORMS,
    attention,
    decoder,
    experts,
    mlp,
    shared_experts,
    windowed,
)


def afmoe(config: Config) -> Model:
    block = attention(config, qk_norm="head", output_gate="channel")
    routed = experts(config, "num_experts", scoring="sigmoid")
    shared = shared_experts(routed.width * config.count("num_shared_experts"))
    sparse = (Router(routed.count, "mlp.router.gate", "float32", score_bias=True), routed, *shared)
    norms = Norms((*NORMS.names, "pre_mlp_layernorm", "post_mlp_layernorm"))
    first_sparse = config.count("num_dense_layers")
    layers = (
        (mixer, *(sparse if index >= first_sparse else (mlp(config),)), norms)
        for index, mixer in enumerate(windowed(config, block, config.layer_count()))
    )
    return decoder(config, layers)
