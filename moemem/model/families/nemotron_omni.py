"""Nemotron Omni: Nemotron-H behind RADIO for images and video, and Parakeet for audio."""

from dataclasses import replace

from moemem.model.blocks.vision import (
    UNKNOWN_ENCODERS,
    Vision,
    clip_layer,
    dense,
    table,
    unquantized,
)
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families import language_model
from moemem.model.tensors import Module

# Most configs give only this name of timm's, and models/radio.py has its sizes.
_RADIO, _DEPTH, _WIDTH, _HEADS = "vit_huge_patch16_224", 32, 1280, 16
_LONGEST_SIDE = 2048  # in pixels, for which it has positions
_TILES_PER_IMAGE = 13  # twelve crops and a thumbnail, by its processor's default
_STRIDED_CONVOLUTIONS = 3  # each halves the audio's frequency bins


def nemotron_omni(config: Config) -> Model:
    model, radio = language_model(config), config.section("vision_config")
    name = radio.section("args").text("model", default=_RADIO)
    if name != _RADIO or radio.size("hidden_size", default=_WIDTH) != _WIDTH:
        return replace(model, vision=UNKNOWN_ENCODERS)
    vision = _radio(config, model.hidden_size)
    sound = config.section("sound_config", "audio_config")
    if sound.values:
        vision = replace(
            vision,
            ends=vision.ends + _parakeet(sound, model.hidden_size),
            modalities=(*vision.modalities, "audio"),
            unsized_inputs=(*vision.unsized_inputs, "audio"),
        )
    return replace(model, vision=vision)


def _radio(model: Config, hidden: int) -> Vision:
    config = model.section("vision_config")
    patch, middle = config.size("patch_size", default=16), model.size("projector_hidden_size")
    merge = round(model.factor("downsample_ratio") ** -2)
    frames = config.count("video_temporal_patch_size")
    pixels = 3 * patch**2 * (1 + frames if frames > 1 else 1)  # video has a projection of its own
    layer = unquantized(*clip_layer(_WIDTH, _HEADS, 4 * _WIDTH), table("layer_scales", 2, _WIDTH))
    ends = unquantized(
        dense("vision_model.embeddings.patch_projection", pixels, _WIDTH, bias=False),
        table("vision_model.embeddings.position_embedding", (_LONGEST_SIDE // patch) ** 2, _WIDTH),
        dense("mlp1.1", _WIDTH * merge, middle, bias=False),
        dense("mlp1.3", middle, hidden, bias=False),
    )
    tile = (model.size("force_image_size", default=512) // patch) ** 2
    patches = config.section("args").count("max_num_patches") or _TILES_PER_IMAGE * tile
    sizes = (_DEPTH, _WIDTH, _HEADS, 4 * _WIDTH, patch, merge)
    return Vision(
        "vision_model.encoder.layer",
        *sizes,
        layer,
        ends,
        tokens_per_image=patches // max(1, merge),
        # It profiles a video that fills the context, and encodes that in parts.
        unsized_inputs=("video",),
    )


def _parakeet(config: Config, hidden: int) -> tuple[Module, ...]:
    """It is whole on every rank."""
    depth, width = config.layer_count(), config.size("hidden_size")
    channels, middle = map(config.size, ("subsampling_conv_channels", "projection_hidden_size"))
    bins = config.size("num_mel_bins") >> _STRIDED_CONVOLUTIONS
    layers = "sound_encoder.encoder.layers"
    return unquantized(
        dense("sound_encoder.encoder.subsampling.linear", channels * bins, width),
        table(f"{layers}.feed_forwards", depth, 4, config.size("intermediate_size"), width),
        table(f"{layers}.self_attn", depth, 5, width, width),  # the fifth is for positions
        table(f"{layers}.conv", depth, 3 * width + config.size("conv_kernel_size"), width),
        dense("sound_encoder.projection.linear1", width, middle, bias=False),
        dense("sound_encoder.projection.linear2", middle, hidden, bias=False),
    )
