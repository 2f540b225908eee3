"""Dense decoders of the Llama kind: Llama, Mistral, Granite, Phi-3, Qwen2 and Qwen3."""

from dataclasses import replace

from moemem.model.blocks.attention import Attention
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import (
    NORMS,
    attention,
    biased_attention,
    decoder,
    mlp,
    window,
    windowed,
)


def llama(config: Config) -> Model:
    if not config.has("num_key_value_heads"):  # from before grouped queries
        config = config.replacing(num_key_value_heads=config.size("num_attention_heads"))
    return _dense(config, biased_attention(config), sliding=True)


def qwen2(config: Config) -> Model:
    return _dense(config, attention(config, qkv_bias=True), sliding=False)


def qwen3(config: Config) -> Model:
    config = config.with_defaults(head_dim=128)
    return _dense(config, biased_attention(config, qk_norm="head"), sliding=False)


def _dense(config: Config, block: Attention, *, sliding: bool) -> Model:
    count = config.layer_count()
    if config.has("layer_types"):
        mixers = windowed(config, block, count)
    else:
        mixers = [replace(block, window=window(config) if sliding else None)] * count
    feed_forward = mlp(config, bias=config.flag("mlp_bias"))
    return decoder(config, ((mixer, feed_forward, NORMS) for mixer in mixers))
