"""Kimi Linear and K3, which mix delta attention with MLA, and the MoonViT of VL, K2.5 and K3."""

from dataclasses import replace

from moemem.model.blocks.base import Block, Layer, Listed, Norms
from moemem.model.blocks.feed_forward import Router
from moemem.model.blocks.recurrent import DeltaAttention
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
    decoder,
    experts,
    language,
    next_token_layers,
    shared_experts,
    with_vision,
)
from moemem.model.families.deepseek import deepseek, feed_forward, latent_attention
from moemem.model.quantization import Quantization, microscaled
from moemem.model.quantization.reading import read_quantization
from moemem.model.tensors import Linear, Role, norm

# The weights with which K3's layers attend over earlier layers' outputs: a norm and a vector each.
_DEPTH_ATTENTION = Norms(
    tuple(f"{site}_res_{part}" for site in ("self_attention", "mlp") for part in ("norm", "proj"))
)
_VISION_FIELDS = ("hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers")
# vLLM profiles 3,000 pixels a side (models/kimi_k25.py), which the processor scales down to this.
_IMAGE_TOKENS = 65**2


def kimi_vl(config: Config) -> Model:
    model, own = deepseek(language(config)), config.section("vision_config")
    own = own.renaming(**{f"vt_{field}": field for field in _VISION_FIELDS})
    vision = _moon_vit(own.replacing(text_hidden_size=model.hidden_size))
    vision = replace(vision, modalities=("image",), whole_if_heads_do_not_split=False)
    return replace(model, vision=vision, inner_architecture="DeepseekV2ForCausalLM")


def kimi_k25(config: Config) -> Model:
    return with_vision(deepseek(language(config)), _moon_vit(config.section("vision_config")))


def kimi_k3(config: Config) -> Model:
    model = with_vision(kimi_linear(language(config)), _moon_vit(config.section("vision_config")))
    stored = read_quantization(config)
    if not (stored and stored.experts and stored.experts.element == "mxfp4"):
        return model
    # Whatever the container says, only the experts are quantized, and they load as plain MXFP4.
    return replace(model, quantization=Quantization("mxfp4", experts=microscaled(4, "mxfp4")))


def kimi_linear(config: Config) -> Model:
    linear, sparse = delta_attention(config), _moe(config)
    gate = "channel" if config.flag("mla_use_output_gate") else None
    full = latent_attention(config, output_gate=gate)
    linear_layers = set(config.section("linear_attn_config").counts("kda_layers"))  # from 1
    norms = (NORMS, _DEPTH_ATTENTION) if config.has("attn_res_block_size") else (NORMS,)

    def layer(index: int) -> Layer:
        mixer: Block = linear if index + 1 in linear_layers else full
        return (mixer, *feed_forward(config, sparse, index), *norms)

    drafts = next_token_layers(config, layer)
    return decoder(config, map(layer, range(config.layer_count())), draft_layers=drafts)


def delta_attention(model: Config) -> DeltaAttention:
    config = model.section("linear_attn_config")
    return DeltaAttention(
        heads=config.size("num_heads"),
        head_dim=config.size("head_dim"),
        conv_kernel=config.size("short_conv_kernel_size"),
        full_rank_gate=config.flag("use_full_rank_gate"),
    )


def _moe(config: Config) -> Layer:
    hidden, latent = config.size("hidden_size"), config.count("routed_expert_hidden_size")
    routed = experts(
        config,
        "num_experts",
        "num_experts_per_token",
        name="block_sparse_moe.experts",
        activation=config.text("hidden_act", default="silu"),
        scoring="sigmoid",
        latent_size=latent or None,
        min_shard_width=config.size("min_moe_intermediate_per_partition", default=256),
    )
    shared_width = routed.width * config.count("num_shared_experts")
    blocks: Layer = (
        Router(routed.count, "block_sparse_moe.gate", score_bias=True),
        routed,
        *shared_experts(shared_width, "block_sparse_moe.shared_experts"),
    )
    if not latent:
        return blocks
    down = Linear("routed_expert_down_proj", Role.OTHER, hidden, (latent,))
    up = down._replace(name="routed_expert_up_proj", inputs=latent, outputs=(hidden,))
    return (*blocks, Listed((down, *norm("routed_expert_norm", latent), up), "block_sparse_moe"))


def _moon_vit(config: Config) -> Vision:
    width, heads = config.size("vt_hidden_size"), config.size("vt_num_attention_heads")
    mlp_width, patch = config.size("vt_intermediate_size"), config.size("patch_size")
    inner, bias = config.count("qkv_hidden_size"), config.flag("linear_bias", True)
    rows, columns = config.counts_by_layer("merge_kernel_size", 2)
    merged = width * rows * columns
    grid = config.size("init_pos_emb_height"), config.size("init_pos_emb_width")
    layer = unquantized(
        *layer_norm("norm0", width, bias=bias),
        *layer_norm("norm1", width, bias=bias),
        *self_attention("wqkv", "wo", width, heads, inner, bias=bias),
        *two_layers("mlp.fc0", "mlp.fc1", width, mlp_width, width, bias=bias),
    )
    ends = unquantized(
        dense("vision_tower.patch_embed.proj", 3 * patch**2, width, bias=bias),
        table("vision_tower.patch_embed.pos_emb.weight", *grid, width),
        *layer_norm("vision_tower.encoder.final_layernorm", width, bias=bias),
        *layer_norm("mm_projector.norm", width, bias=bias),
        dense("mm_projector.linear_1", merged, merged, bias=bias),
        dense("mm_projector.linear_2", merged, config.size("text_hidden_size"), bias=bias),
    )
    depth = config.layer_count("vt_num_hidden_layers")
    sizes = (depth, width, heads, mlp_width, patch, rows * columns)
    return Vision(
        "vision_tower.encoder.blocks",
        *sizes,
        layer,
        ends,
        tokens_per_image=_IMAGE_TOKENS,
        whole_if_heads_do_not_split=True,
    )
