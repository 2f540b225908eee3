"""DeepSeek-OCR, OCR 2 and Unlimited-OCR: SAM, then CLIP or Qwen2, on a small DeepSeekMoE.

The encoders' sizes are not in the config but in the code (models/deepencoder.py, deepencoder2.py).
"""

from dataclasses import replace

from moemem.model.blocks.vision import Vision, clip_layer, dense, layer_norm, table, unquantized
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import language
from moemem.model.families.deepseek import deepseek
from moemem.model.tensors import Module

_SAM_DEPTH, _SAM_WIDTH, _SAM_HEADS, _SAM_PATCH, _SAM_GRID = 12, 768, 12, 16, 64
_SAM_NECK, _SAM_MERGE = 256, 16
_SECOND_DEPTH = 24
_CLIP_WIDTH, _CLIP_HEADS = 1024, 16
_QWEN_WIDTH, _QWEN_KEYS, _QWEN_MLP = 896, 128, 4864


def deepseek_ocr(config: Config) -> Model:
    return _model(config, _CLIP_WIDTH, clip_layer(_CLIP_WIDTH, _CLIP_HEADS, 4 * _CLIP_WIDTH))


def deepseek_ocr2(config: Config) -> Model:
    layer = (
        dense("self_attn.qkv_proj", _QWEN_WIDTH, _QWEN_WIDTH, _QWEN_KEYS, _QWEN_KEYS),
        dense("self_attn.o_proj", _QWEN_WIDTH, _QWEN_WIDTH, bias=False),
        table("mlp", 3, _QWEN_MLP, _QWEN_WIDTH),
    )
    return _model(config, _QWEN_WIDTH, layer)


def _model(config: Config, second_width: int, second_layer: tuple[Module, ...]) -> Model:
    text = language(config, "language_config").with_defaults(first_k_dense_replace=1)
    model = deepseek(text.replacing(qk_nope_head_dim=0, qk_rope_head_dim=0))
    inputs = config.section("projector_config").size("input_dim")
    ends = unquantized(*_sam(second_width), dense("projector.layers", inputs, model.hidden_size))
    # SAM sees sixteen times as many patches as the second encoder, so it sets the peak.
    sizes = (_SAM_WIDTH, _SAM_HEADS, 4 * _SAM_WIDTH, _SAM_PATCH, _SAM_MERGE)
    layer = unquantized(*second_layer)
    vision = Vision(
        "vision_model.layers", _SECOND_DEPTH, *sizes, layer, ends, modalities=("image",)
    )
    return replace(model, vision=vision, inner_architecture="DeepseekForCausalLM")


def _sam(outputs: int) -> list[Module]:
    """It is whole on every rank."""
    width, neck = _SAM_WIDTH, _SAM_NECK
    return [
        table("sam_model.pos_embed", _SAM_GRID, _SAM_GRID, width),
        dense("sam_model.patch_embed.proj", 3 * _SAM_PATCH**2, width),
        table("sam_model.blocks.attn", _SAM_DEPTH, 4 * width, width + 1),
        table("sam_model.blocks.mlp", _SAM_DEPTH, 2, 4 * width, width + 1),
        dense("sam_model.neck", width + 9 * neck, neck, bias=False),
        *layer_norm("sam_model.neck.norms", 2 * neck),
        dense("sam_model.net_2", 9 * neck, 2 * neck, bias=False),
        dense("sam_model.net_3", 9 * 2 * neck, outputs, bias=False),
    ]
