"""Llama 4: chunked attention but for every fourth layer, and top-1 experts beside a shared one."""

from dataclasses import replace

from moemem.model.blocks.base import Layer
from moemem.model.blocks.feed_forward import Router
from moemem.model.blocks.vision import (
    Vision,
    dense,
    layer_norm,
    self_attention,
    table,
    two_layers,
    unquantized,
)
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import (
    NORMS,
    attention,
    decoder,
    experts,
    language,
    mlp,
    shared_experts,
    with_vision,
)
from moemem.model.tensors import Axis

_IMAGE_TOKENS = 17 * 144  # sixteen tiles and a thumbnail, by its processor's default


def llama4(config: Config) -> Model:
    text = llama4_text(language(config))
    return with_vision(text, _vision(config.section("vision_config"), text.hidden_size))


def llama4_text(config: Config) -> Model:
    count, full = config.layer_count(), attention(config)
    chunked = replace(full, chunk=config.count("attention_chunk_size") or None)
    routed = experts(
        config,
        "num_local_experts",
        width="intermediate_size",
        name="feed_forward.experts",
        scoring="sigmoid",
        renormalize=False,
    )
    shared = shared_experts(routed.width, "feed_forward.shared_expert")
    sparse = (Router(routed.count, "feed_forward.router"), routed, *shared)
    step = config.size("interleave_moe_layer_step", default=1)
    interval = config.size("no_rope_layer_interval", default=4)
    uses_rope = [(index + 1) % interval for index in range(count)]
    if config.items("no_rope_layers"):  # despite its name, 1 marks a layer with RoPE
        uses_rope = config.counts_by_layer("no_rope_layers", count)

    def layer(index: int) -> Layer:
        mixer = chunked if uses_rope[index] else full
        if (index + 1) % step:
            return (mixer, mlp(config, "intermediate_size_mlp", name="feed_forward"), NORMS)
        return (mixer, *sparse, NORMS)

    return decoder(config, map(layer, range(count)))


def _vision(config: Config, hidden: int) -> Vision:
    width, heads, patch = map(config.size, ("hidden_size", "num_attention_heads", "patch_size"))
    mlp_width, patches = config.size("intermediate_size"), (config.size("image_size") // patch) ** 2
    adapted = config.size("projector_input_dim"), config.size("projector_output_dim")
    channels, outputs = Axis("vision channels", width), Axis("hidden channels", hidden)
    adapter = "vision_model.vision_adapter.mlp"
    layer = unquantized(
        *layer_norm("input_layernorm", width),
        *layer_norm("post_attention_layernorm", width),
        *self_attention("self_attn.qkv_proj", "self_attn.o_proj", width, heads),
        *two_layers("mlp.fc1", "mlp.fc2", width, mlp_width, width),
    )
    ends = unquantized(
        table("vision_model.class_embedding", width),
        table("vision_model.positional_embedding_vlm", patches + 1, width),
        dense("vision_model.patch_embedding.linear", 3 * patch**2, channels, bias=False),
        *layer_norm("vision_model.layernorm_pre", width),
        *layer_norm("vision_model.layernorm_post", width),
        *two_layers(f"{adapter}.fc1", f"{adapter}.fc2", mlp_width, *adapted, bias=False),
        dense(
            "multi_modal_projector.linear_1", config.size("vision_output_dim"), outputs, bias=False
        ),
    )
    merge = round(config.factor("pixel_shuffle_ratio", 0.5) ** -2)
    sizes = (config.layer_count(), width, heads, mlp_width, patch, merge)
    return Vision(
        "vision_model.model.layers",
        *sizes,
        layer,
        ends,
        tokens_per_image=_IMAGE_TOKENS,
        modalities=("image",),
    )
