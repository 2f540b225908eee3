"""DeepSeek-VL2: a SigLIP encoder from timm, which is never split, on DeepSeek V2."""

from dataclasses import replace

from moemem.model.blocks.vision import Vision, dense, layer_norm, table, unquantized
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import language, with_vision
from moemem.model.families.deepseek import deepseek

_TILE_PIXELS = 384
_HEADS = 16
_MERGE = 4  # the projector joins two patches by two


def deepseek_vl2(config: Config) -> Model:
    # The larger models leave these to DeepSeek V2's config class.
    text = language(config, "language_config").with_defaults(
        kv_lora_rank=512, qk_nope_head_dim=128, qk_rope_head_dim=64, v_head_dim=128
    )
    model = with_vision(deepseek(text), _vision(config))
    return replace(model, unchecked="vLLM builds this architecture only with its tokenizer")


def _vision(model: Config) -> Vision:
    config, projector = model.section("vision_config"), model.section("projector_config")
    width, patch = config.size("width"), config.size("patch_size")
    mlp_width, outputs = int(width * config.factor("mlp_ratio")), projector.size("n_embed")
    layer = unquantized(
        *layer_norm("norm1", width),
        *layer_norm("norm2", width),
        dense("attn.qkv", width, 3 * width),
        dense("attn.proj", width, width),
        dense("mlp.fc1", width, mlp_width),
        dense("mlp.fc2", mlp_width, width),
    )
    ends = unquantized(
        dense("vision.patch_embed.proj", 3 * patch**2, width),
        table("vision.pos_embed", (_TILE_PIXELS // patch) ** 2, width),
        *(module._replace(name=f"vision.attn_pool.{module.name}") for module in layer),
        dense("projector.layers.0", _MERGE * width, outputs),
        dense("projector.layers.2", outputs, outputs),
    )
    sizes = (config.layer_count("layers"), width, _HEADS, mlp_width, patch, _MERGE)
    return Vision("vision.blocks", *sizes, layer, ends, modalities=("image",))
