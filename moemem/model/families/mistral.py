"""Mistral Small 3 and 4 and Mistral Large 3, with their Pixtral encoder."""

from dataclasses import replace

from moemem.errors import UnsupportedError
from moemem.model.blocks.vision import (
    Vision,
    dense,
    gated_mlp,
    layer_norm,
    self_attention,
    unquantized,
)
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import language, with_vision
from moemem.model.families.deepseek import deepseek
from moemem.model.families.llama import llama
from moemem.model.tensors import Axis


def mistral3(config: Config) -> Model:
    text = language(config)
    kind = text.text("model_type", default="mistral")
    if kind == "mistral4":
        model = replace(deepseek(text), inner_architecture="DeepseekV3ForCausalLM")
    elif kind in ("mistral", "ministral3"):
        model = llama(text.with_defaults(tie_word_embeddings=kind == "ministral3"))
    else:
        raise UnsupportedError(
            f"{config.where}: moemem cannot size Pixtral on a {kind!r:.40} model."
        )
    merge = config.size("spatial_merge_size", default=2)
    return with_vision(model, _pixtral(config.section("vision_config"), model.hidden_size, merge))


def mistral_large3(config: Config) -> Model:
    """DeepSeek V3's architecture, from the names of Mistral's params.json."""
    if config.has("quantization"):
        raise UnsupportedError(
            f"{config.where}: moemem cannot read Mistral's own quantization field."
        )
    moe = config.section("moe")
    text = config.renaming(
        hidden_size="dim",
        num_hidden_layers="n_layers",
        num_attention_heads="n_heads",
        intermediate_size="hidden_dim",
        tie_word_embeddings="tied_embeddings",
    ).replacing(
        n_routed_experts=moe.size("num_experts"),
        num_experts_per_tok=moe.size("num_experts_per_tok"),
        moe_intermediate_size=moe.size("expert_hidden_dim"),
        n_shared_experts=moe.count("num_shared_experts"),
        first_k_dense_replace=moe.count("first_k_dense_replace"),
        moe_layer_freq=moe.size("route_every_n", default=1),
        norm_topk_prob=True,
    )
    model = replace(deepseek(text), unchecked="vLLM builds this model only with its tokenizer")
    if not config.has("vision_encoder"):
        return model
    vision = config.section("vision_encoder")
    merge = vision.size("spatial_merge_size", default=1)
    return with_vision(model, _pixtral(vision, model.hidden_size, merge))


def _pixtral(config: Config, hidden: int, side: int) -> Vision:
    width, heads, patch = map(config.size, ("hidden_size", "num_attention_heads", "patch_size"))
    mlp_width, merge = config.size("intermediate_size"), side**2
    middle = Axis("hidden channels", hidden)
    layer = unquantized(
        *layer_norm("attention_norm", width, bias=False),
        *layer_norm("ffn_norm", width, bias=False),
        *self_attention("attention.qkv_proj", "attention.o_proj", width, heads, bias=False),
        *gated_mlp("feed_forward", width, mlp_width, bias=False),
    )
    ends = unquantized(
        dense("vision_tower.patch_conv", 3 * patch**2, width, bias=False),
        *layer_norm("vision_tower.ln_pre", width, bias=False),
        *layer_norm("multi_modal_projector.norm", width, bias=False),
        dense("multi_modal_projector.patch_merger", width * merge, width, bias=False),
        dense("multi_modal_projector.linear_1", width, middle, bias=False),
        dense("multi_modal_projector.linear_2", middle, hidden, bias=False),
    )
    tokens = (config.size("image_size") // patch) ** 2 // merge
    sizes = (config.layer_count(), width, heads, mlp_width, patch, merge)
    return Vision(
        "vision_tower.transformer.layers",
        *sizes,
        layer,
        ends,
        tokens_per_image=tokens,
        modalities=("image",),
    )
