"""Aria: SigLIP in front of Llama's attention, with experts in every layer."""

from dataclasses import replace

from moemem.model.blocks.feed_forward import Router
from moemem.model.blocks.vision import Vision, clip_layer, dense, table, two_layers
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families import language_model
from moemem.model.families.common import NORMS, biased_attention, decoder, experts, shared_experts

_QUERIES = 256  # the tokens to which the projector reduces an image


def aria(config: Config) -> Model:
    model = language_model(config)
    return replace(model, vision=_vision(config.section("vision_config"), model.hidden_size))


def aria_text(config: Config) -> Model:
    routed = experts(config, "moe_num_experts", "moe_topk", "intermediate_size")
    shared = shared_experts(routed.width * config.count("moe_num_shared_experts", default=2))
    layer = (biased_attention(config), Router(routed.count, "mlp.router"), routed, *shared, NORMS)
    return decoder(config, [layer] * config.layer_count())


def _vision(config: Config, hidden: int) -> Vision:
    config = config.with_defaults(hidden_size=1152, num_attention_heads=16)
    width, heads, patch = map(config.size, ("hidden_size", "num_attention_heads", "patch_size"))
    mlp_width, patches = config.size("intermediate_size"), (config.size("image_size") // patch) ** 2
    projector = "multi_modal_projector.feed_forward.linear"
    ends = (
        dense("vision_tower.embeddings.patch_embedding", 3 * patch**2, width),
        table("vision_tower.embeddings.position_embedding", patches, width),
        table("multi_modal_projector.query", _QUERIES, width),
        table("multi_modal_projector.cross_attn", 8, width, width),
        *two_layers(f"{projector}_in", f"{projector}_out", width, hidden, hidden, bias=False),
    )
    sizes = (config.layer_count(), width, heads, mlp_width, patch, max(1, patches // _QUERIES))
    layer = clip_layer(width, heads, mlp_width)
    return Vision(
        "vision_tower.encoder.layers",
        *sizes,
        layer,
        ends,
        tokens_per_image=_QUERIES,
        modalities=("image",),
    )
