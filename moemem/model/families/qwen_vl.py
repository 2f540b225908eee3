"""Qwen3-VL and Qwen3.5: one vision encoder on three language models."""

from moemem.model.blocks.vision import Vision, layer_norm, self_attention, table, two_layers
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import language, with_vision
from moemem.model.families.llama import qwen3
from moemem.model.families.qwen_hybrid import qwen3_5_text
from moemem.model.families.qwen_moe import qwen3_moe
from moemem.model.tensors import Module

# The most pixels that the checkpoints' processors allow. A token covers 32 by 32, of two frames.
_IMAGE_TOKENS = 16_777_216 // 32**2
_VIDEO_TOKENS = 25_165_824 // (2 * 32**2)


def qwen3_vl(config: Config) -> Model:
    return with_vision(qwen3(language(config)), qwen_encoder(config))


def qwen3_vl_moe(config: Config) -> Model:
    text = language(config).with_defaults(norm_topk_prob=True)
    return with_vision(qwen3_moe(text), qwen_encoder(config))


def qwen3_5(config: Config) -> Model:
    return with_vision(qwen3_5_text(language(config)), qwen_encoder(config))


def qwen_encoder(model: Config) -> Vision:
    config = model.section("vision_config")
    width, heads = config.size("hidden_size"), config.size("num_heads")
    mlp_width, patch = config.size("intermediate_size"), config.size("patch_size")
    merge = config.size("spatial_merge_size") ** 2
    merged, outputs = width * merge, config.size("out_hidden_size")

    def merger(name: str, norm_width: int) -> list[Module]:
        mlp = two_layers(f"{name}.linear_fc1", f"{name}.linear_fc2", merged, merged, outputs)
        return [*layer_norm(f"{name}.norm", norm_width), *mlp]

    pixels = config.size("in_channels", default=3) * config.size("temporal_patch_size") * patch**2
    ends = [
        table("visual.patch_embed.proj.weight", width, pixels),
        table("visual.patch_embed.proj.bias", width),
        table("visual.pos_embed.weight", config.size("num_position_embeddings"), width),
        *merger("visual.merger", width),
    ]
    levels = len(config.counts("deepstack_visual_indexes"))
    for index in range(levels):
        ends += merger(f"visual.deepstack_merger_list.{index}", merged)
    layer = (
        *layer_norm("norm1", width),
        *layer_norm("norm2", width),
        *self_attention("attn.qkv", "attn.proj", width, heads),
        *two_layers("mlp.linear_fc1", "mlp.linear_fc2", width, mlp_width, width),
    )
    sizes = (config.layer_count("depth"), width, heads, mlp_width, patch, merge)
    return Vision(
        "visual.blocks",
        *sizes,
        layer,
        tuple(ends),
        tokens_per_image=_IMAGE_TOKENS,
        tokens_per_video=_VIDEO_TOKENS,
        frames_per_patch=config.size("temporal_patch_size"),
        deepstack_levels=levels,
    )
