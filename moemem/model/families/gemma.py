"""Gemma 2 and Gemma 3: dense, with mostly sliding windows. Gemma 3 adds a SigLIP encoder."""

from dataclasses import replace

from moemem.model.blocks.attention import Attention
from moemem.model.blocks.base import Norms
from moemem.model.blocks.vision import Vision, clip_layer, layer_norm, table
from moemem.model.config import Config
from moemem.model.description import Model, Rotary
from moemem.model.families.common import (
    NORMS,
    attention,
    decoder,
    language,
    mlp,
    window,
    windowed,
    with_vision,
)

GEMMA_NORMS = Norms((*NORMS.names, "pre_feedforward_layernorm", "post_feedforward_layernorm"))


def gemma2(config: Config) -> Model:
    return _gemma(config, attention(config), full_every=2)


def gemma3_text(config: Config) -> Model:
    # Published Gemma 3 configs leave out every field that equals its default.
    config = config.with_defaults(
        vocab_size=262_208,
        head_dim=256,
        num_attention_heads=8,
        num_key_value_heads=4,
        max_position_embeddings=131_072,
        sliding_window=4096,
    )
    block = attention(config, qk_norm="head")
    model = _gemma(config, block, config.size("sliding_window_pattern", default=6))
    # Full attention's scaling lengthens its table, and not the context.
    length = config.size("max_position_embeddings")
    local = Rotary(length, block.head_dim)
    return replace(model, max_length=length, rotary=(*model.rotary, local))


def gemma3(config: Config) -> Model:
    text = gemma3_text(language(config))
    return with_vision(text, _siglip(config, text.hidden_size))


def _gemma(config: Config, block: Attention, full_every: int) -> Model:
    count, sliding = config.layer_count(), replace(block, window=window(config))
    mixers = [sliding if (index + 1) % full_every else block for index in range(count)]
    if config.has("layer_types"):
        mixers = windowed(config, block, count)
    return decoder(config, ((mixer, mlp(config), GEMMA_NORMS) for mixer in mixers), tied=True)


def _siglip(model: Config, hidden: int) -> Vision:
    config = model.section("vision_config")
    width, heads, patch = map(config.size, ("hidden_size", "num_attention_heads", "patch_size"))
    mlp_width, patches = config.size("intermediate_size"), (config.size("image_size") // patch) ** 2
    tokens, root = model.size("mm_tokens_per_image", default=256), "vision_tower.vision_model"
    layer = clip_layer(width, heads, mlp_width)
    ends = (
        table(f"{root}.embeddings.patch_embedding.weight", width, 3 * patch**2),
        table(f"{root}.embeddings.position_embedding.weight", patches, width),
        *layer_norm(f"{root}.post_layernorm", width),
        table("multi_modal_projector.mm_input_projection_weight", width, hidden),
    )
    sizes = (config.layer_count(), width, heads, mlp_width, patch, patches // tokens)
    return Vision(
        f"{root}.encoder.layers",
        *sizes,
        layer,
        ends,
        tokens_per_image=tokens,
        modalities=("image",),
    )
