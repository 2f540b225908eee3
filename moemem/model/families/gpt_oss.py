"""gpt-oss: alternating windows, attention sinks, and experts with biases."""

from moemem.model.blocks.feed_forward import Router
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import NORMS, attention, decoder, experts, rotary, windowed


def gpt_oss(config: Config) -> Model:
    block = attention(config, qkv_bias=True, output_bias=True, sinks=True)
    routed = experts(
        config, "num_local_experts", width="intermediate_size", activation="swigluoai", bias=True
    )
    router = Router(routed.count, "mlp.router", bias=True)
    mixers = windowed(config, block, config.layer_count())
    layers = ((mixer, router, routed, NORMS) for mixer in mixers)
    return decoder(config, layers, rotary=rotary(config, block.head_dim, "float32"))
