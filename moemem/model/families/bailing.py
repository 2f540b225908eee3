"""Ling and Ring up to 3.0, and Sarvam, which shares their experts."""

from collections.abc import Callable
from dataclasses import replace

from moemem.model.blocks.base import Block, Layer
from moemem.model.blocks.feed_forward import Router
from moemem.model.blocks.recurrent import FullRankDeltaAttention, LightningAttention
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import (
    NORMS,
    attention,
    decoder,
    experts,
    next_token_layers,
    rotary,
    shared_experts,
)
from moemem.model.families.deepseek import feed_forward, latent_attention, stack
from moemem.model.tensors import MODEL_DTYPE

_GATES = {"head_wise": "head", "element_wise": "channel"}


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
    return stack(config, block, _moe(config))


def sarvam_mla(config: Config) -> Model:
    block = latent_attention(config)
    sparse = _moe(config.with_defaults(score_function="sigmoid", router_dtype="fp32"))
    return stack(config, block, sparse, rotary=rotary(config, block.rope_dim))


def ling_2_5(config: Config) -> Model:
    names = ("query_key_value", "g_proj", "dense")
    linear = LightningAttention(*_linear_heads(config), name="attention", names=names)
    period = config.size("layer_group_size", default=1)
    model = _hybrid(config, linear, lambda index: (index + 1) % period != 0)
    return replace(model, rotary=model.rotary + rotary(config, linear.head_dim // 2))


def ling_3(config: Config) -> Model:
    kernel, period = config.size("short_conv_kernel_size"), config.size("layer_group_size")
    linear = FullRankDeltaAttention(*_linear_heads(config), kernel, name="attention")
    grouped = config.layer_count() // period * period
    return _hybrid(config, linear, lambda index: (index + 1) % period != 0 and index < grouped)


def _linear_heads(config: Config) -> tuple[int, int]:
    return config.size("num_attention_heads"), config.size("linear_head_dim", "head_dim")


def _hybrid(config: Config, linear: Block, is_linear: Callable[[int], bool]) -> Model:
    gate = _GATES.get(config.text("gated_attention_proj_granularity_type", default=""))
    full = latent_attention(config, name="attention", output_name="dense", output_gate=gate)
    sparse = _moe(config)
    layers = (
        (linear if is_linear(index) else full, *feed_forward(config, sparse, index), NORMS)
        for index in range(config.layer_count())
    )
    drafts = next_token_layers(config, lambda _: (full, *sparse, NORMS))
    return decoder(config, layers, rotary=rotary(config, full.rope_dim), draft_layers=drafts)


def _moe(config: Config) -> Layer:
    config = config.renaming(  # as transformers saves them
        num_experts="n_routed_experts",
        num_experts_per_tok="num_experts_per_token",
        num_shared_experts="n_shared_experts",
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
    return (router, routed, *shared_experts(width * config.count("num_shared_experts")))
