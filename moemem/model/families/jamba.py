"""Jamba: Mamba layers with periodic attention, and MLPs with periodic experts."""

from moemem.model.blocks.base import Layer, Norms
from moemem.model.blocks.feed_forward import Router
from moemem.model.blocks.recurrent import Mamba1
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import attention, decoder, experts, mlp


def jamba(config: Config) -> Model:
    mamba = Mamba1(
        inner=config.size("mamba_expand") * config.size("hidden_size"),
        state_dim=config.size("mamba_d_state"),
        step_rank=config.size("mamba_dt_rank"),
        conv_kernel=config.size("mamba_d_conv"),
        conv_bias=config.flag("mamba_conv_bias", True),
    )
    sparse: Layer = (dense := mlp(config, name="feed_forward"),)
    if config.size("num_experts") > 1:
        name = "feed_forward.experts"
        routed = experts(
            config, "num_experts", width="intermediate_size", name=name, renormalize=False
        )
        sparse = (Router(routed.count, "feed_forward.router"), routed)

    def falls_on(kind: str, index: int) -> bool:
        return index % config.size(f"{kind}_layer_period") == config.count(f"{kind}_layer_offset")

    def layer(index: int) -> Layer:
        return (
            attention(config) if falls_on("attn", index) else mamba,
            *(sparse if falls_on("expert", index) else (dense,)),
            Norms(("input_layernorm", "pre_ff_layernorm")),
        )

    return decoder(config, map(layer, range(config.layer_count())), rotary=())
