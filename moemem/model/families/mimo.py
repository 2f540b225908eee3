"""MiMo-V2 and later: short windows with sinks and more KV heads, and values narrower than keys."""

from dataclasses import replace

from moemem.model.blocks.vision import Vision, dense, gated_mlp, table, two_layers, unquantized
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import NORMS, attention, decoder, mlp, rotary, rotary_dim
from moemem.model.families.deepseek import moe
from moemem.model.tensors import Axis, Module, Split

_VISION_HEAD_DIM = 64  # transformers_utils/configs/mimo_v2_omni.py
_AUDIO_VOCABULARY = 151_936  # its transformer is a Qwen2 model, with that default's unused table


def mimo_v2(config: Config) -> Model:
    count, bias = config.layer_count(), config.flag("attention_bias")
    full = attention(config, value_dim=config.size("v_head_dim"), qkv_bias=bias)
    sliding = attention(
        config.renaming(
            num_attention_heads="swa_num_attention_heads",
            num_key_value_heads="swa_num_key_value_heads",
            head_dim="swa_head_dim",
        ),
        value_dim=config.size("swa_v_head_dim"),
        qkv_bias=bias,
        sinks=config.flag("add_swa_attention_sink_bias"),
        window=config.size("sliding_window_size", "sliding_window"),
    )
    sparse, dense = moe(config, "float32"), (mlp(config),)
    is_sliding = config.counts_by_layer("hybrid_layer_pattern", count)
    is_sparse = config.counts_by_layer("moe_layer_freq", count)
    layers = (
        (sliding if is_sliding[i] else full, *(sparse if is_sparse[i] else dense), NORMS)
        for i in range(count)
    )
    # The two kinds of layer have different rotary bases.
    model = decoder(config, layers, rotary=2 * rotary(config, rotary_dim(config, full.head_dim)))
    return replace(model, vision=_encoders(config)) if config.has("vision_config") else model


def _encoders(model: Config) -> Vision:
    config = model.section("vision_config")
    width, heads, patch = map(config.size, ("hidden_size", "num_heads", "patch_size"))
    mlp_width, merge = config.size("intermediate_size"), config.size("spatial_merge_size") ** 2
    queries = Axis("vision attention heads", heads, _VISION_HEAD_DIM)
    groups = config.size("num_key_value_heads")
    keys = Axis("vision KV heads", groups, _VISION_HEAD_DIM, Split.COPY_IF_FEWER)
    layer = unquantized(
        dense("attn.qkv", width, queries, keys, keys),
        dense("attn.proj", queries, width),
        *gated_mlp("mlp", width, mlp_width, bias=True),
    )
    merged, outputs = width * merge, config.size("out_hidden_size")
    ends = unquantized(
        table("visual.patch_embed.proj", width, 3 * config.size("temporal_patch_size") * patch**2),
        *two_layers("visual.merger.mlp.0", "visual.merger.mlp.2", merged, merged, outputs),
        *(_audio(model.section("audio_config")) if model.has("audio_config") else ()),
    )
    depth = config.layer_count("depth")
    frames = config.size("temporal_patch_size")
    sizes = (depth, width, heads, mlp_width, patch, merge)
    return Vision(
        "visual.blocks",
        *sizes,
        layer,
        ends,
        modalities=("image", "video", "audio"),
        frames_per_patch=frames,
    )


def _audio(config: Config) -> list[Module]:
    """It is whole on every rank."""
    width, depth = config.size("input_local_dim"), config.size("input_local_layers")
    rows = 4 * width + 3 * config.size("input_local_intermediate_size")
    codes = config.size("audio_channels") * config.size("speech_vocab_size")
    grouped = width * config.size("group_size")
    return [
        table("audio_encoder.embeddings", _AUDIO_VOCABULARY + codes, width),
        table("audio_encoder.layers", depth, rows, width),
        table("audio_encoder.projection", 4 * grouped, grouped + config.size("out_hidden_size")),
    ]
