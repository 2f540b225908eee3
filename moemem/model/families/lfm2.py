"""LFM2-MoE: short convolutions in place of most attention."""

from moemem.model.blocks.base import Norms
from moemem.model.blocks.feed_forward import Router
from moemem.model.blocks.recurrent import ShortConvolution
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import attention, decoder, experts, mlp


def lfm2_moe(config: Config) -> Model:
    kinds = {
        "conv": ShortConvolution(config.size("conv_L_cache"), config.flag("conv_bias")),
        "full_attention": attention(config, output_name="out_proj", qk_norm="head"),
    }
    routed = experts(config, "num_experts", name="feed_forward.experts", scoring="sigmoid")
    balanced = config.flag("use_expert_bias", True)
    router = Router(routed.count, "feed_forward.gate", score_bias=balanced, quantizable=True)
    dense = mlp(config, name="feed_forward", names=("w1", "w3", "w2"))
    first_sparse, norms = config.count("num_dense_layers"), Norms(("operator_norm", "ffn_norm"))
    layers = (
        (mixer, dense, norms) if index < first_sparse else (mixer, router, routed, norms)
        for index, mixer in enumerate(
            config.kinds_by_layer("layer_types", config.layer_count(), kinds)
        )
    )
    return decoder(config, layers, tied=True)
