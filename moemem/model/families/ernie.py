"""ERNIE 4.5 MoE, and its VL form, which gives image tokens a set of experts of their own."""

from dataclasses import replace

from moemem.model.blocks.base import Layer
from moemem.model.blocks.feed_forward import Experts, Router
from moemem.model.blocks.vision import Vision, dense, layer_norm, self_attention, two_layers
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import (
    NORMS,
    attention,
    decoder,
    experts,
    mlp,
    next_token_layers,
    shared_experts,
)
from moemem.model.tensors import Axis

_BY_MODALITY = ("num_experts", "intermediate_size", "layer_start_index", "layer_end_index")


def ernie_moe(config: Config) -> Model:
    config = config.with_defaults(max_position_embeddings=131_072)
    count, block = config.layer_count(), attention(config, qkv_bias=config.flag("use_bias"))
    # Softmax scores with a balancing bias are a routing rule of this family's own.
    routed = experts(config, "moe_num_experts", "moe_k", scoring="biased softmax")
    shared = shared_experts(routed.width * config.count("moe_num_shared_experts"))
    sparse = (Router(routed.count, dtype="float32", score_bias=True), routed, *shared)
    first = config.count("moe_layer_start_index")
    interval = config.size("moe_layer_interval", default=1)
    to_the_end = str(config.values.get("moe_layer_end_index")) in ("None", "-1")
    last = count - 1 if to_the_end else config.count("moe_layer_end_index")

    def layer(index: int) -> Layer:
        is_sparse = first <= index <= last and (index + 1) % interval == 0
        return (block, *(sparse if is_sparse else (mlp(config),)), NORMS)

    drafts = next_token_layers(config, layer)
    return decoder(config, map(layer, range(count)), tied=True, draft_layers=drafts)


def ernie_vl(config: Config) -> Model:
    if not config.has("moe_layer_end_index"):
        config = config.replacing(moe_layer_end_index=config.layer_count() - 1)
    pairs = {field: config.counts_by_layer(f"moe_{field}", 2) for field in _BY_MODALITY}
    text = ernie_moe(config.replacing(**{f"moe_{field}": pair[0] for field, pair in pairs.items()}))
    count, width = pairs["num_experts"][1], pairs["intermediate_size"][1]

    def with_image_experts(layer: Layer) -> Layer:
        routed = next((block for block in layer if isinstance(block, Experts)), None)
        if routed is None:
            return layer
        second = replace(routed, count=count, width=width, name="mlp.vision_experts")
        return (*layer, Router(count, "mlp.vision_experts_gate", "float32"), second)

    # Each layer has a rotary table of its own, for four times the context (ernie45_vl_rope.py).
    tables = [t._replace(positions=4 * t.positions, multimodal=False) for t in text.rotary]
    return replace(
        text,
        layers=tuple(map(with_image_experts, text.layers)),
        rotary=tuple(tables) * len(text.layers),
        vision=_vision(config, text.hidden_size),
    )


def _vision(model: Config, hidden: int) -> Vision:
    config = model.section("vision_config")
    width, heads, patch = map(config.size, ("embed_dim", "num_heads", "patch_size"))
    mlp_width, merge = int(width * config.factor("mlp_ratio")), model.size("spatial_conv_size") ** 2
    merged = Axis("vision output channels", width * merge)
    layer = (
        *layer_norm("norm1", width),
        *layer_norm("norm2", width),
        *self_attention("attn.qkv", "attn.proj", width, heads),
        *two_layers("mlp.fc1", "mlp.fc2", width, mlp_width, width),
    )
    frames = model.size("temporal_conv_size")
    inputs = {"spatial_linear1": 1, "spatial_linear2": 1, "temporal_linear1": frames}
    ends = (
        dense("vision_model.patch_embed.proj", 3 * patch**2, width, bias=False),
        *(
            dense(f"resampler_model.{name}", merged.items * times, merged)
            for name, times in (inputs | {"temporal_linear2": 1}).items()
        ),
        dense("resampler_model.mlp", merged.items, Axis("hidden channels", hidden)),
    )
    depth = config.layer_count("depth")
    return Vision("vision_model.blocks", depth, width, heads, mlp_width, patch, merge, layer, ends)
