"""Intern-S1: InternViT on Qwen3. Only the encoder's MLPs are split over ranks."""

from dataclasses import replace

from moemem.model.blocks.vision import Vision, dense, layer_norm, table, two_layers, unquantized
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families import language_model

_TILES_PER_IMAGE = 13  # twelve crops and a thumbnail, by its processor's default


def intern_s1(config: Config) -> Model:
    model = language_model(config)
    return replace(model, vision=_vision(config, model.hidden_size))


def _vision(model: Config, hidden: int) -> Vision:
    config = model.section("vision_config")
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    mlp_width = config.size("intermediate_size")
    merge = round(model.factor("downsample_ratio") ** -2)
    side, patch = (config.counts_by_layer(field, 2)[0] for field in ("image_size", "patch_size"))
    patches = (side // max(1, patch)) ** 2
    layer = unquantized(
        table("norms_and_scales", 6, width),
        dense("attention.qkv_proj", width, width, width, width, bias=config.flag("attention_bias")),
        dense("attention.projection_layer", width, width),
        *two_layers("mlp.fc1", "mlp.fc2", width, mlp_width, width),
    )
    ends = unquantized(
        dense("vision_tower.embeddings.projection", 3 * patch**2, width),
        table("vision_tower.embeddings.position_embeddings", patches + 1, width),
        *layer_norm("multi_modal_projector.layer_norm", width * merge),
        dense("multi_modal_projector.linear_1", width * merge, hidden),
        dense("multi_modal_projector.linear_2", hidden, hidden),
    )
    prefix, depth = "vision_tower.encoder.layer", config.layer_count()
    sizes = (depth, width, heads, mlp_width, patch, merge)
    return Vision(
        prefix, *sizes, layer, ends, tokens_per_image=_TILES_PER_IMAGE * patches // max(1, merge)
    )
