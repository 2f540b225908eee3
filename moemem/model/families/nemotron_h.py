"""Nemotron-H and Nemotron 3: each layer is one Mamba, attention, MLP or non-gated MoE block."""

from moemem.model.blocks.base import Layer, Listed, Norms
from moemem.model.blocks.feed_forward import Router
from moemem.model.blocks.recurrent import Mamba2
from moemem.model.config import MAX_LAYERS, Config
from moemem.model.description import Model
from moemem.model.families.common import (
    attention,
    decoder,
    experts,
    fused_input,
    mlp,
    shared_experts,
    window,
)
from moemem.model.tensors import FLOAT32_MATH, Axis, Linear, Role


def nemotron_h(config: Config) -> Model:
    hidden = config.size("hidden_size")
    drafts: list[Layer] = []
    if config.count("num_nextn_predict_layers"):
        drafts = _layers(config, "mtp_hybrid_override_pattern", "mtp_layers_block_type")
        drafts[0] = (fused_input(hidden, Axis("hidden channels", hidden)), *drafts[0])
    layers = _layers(config, "hybrid_override_pattern", "layers_block_type")
    if config.has("hybrid_override_pattern") and config.has("num_hidden_layers"):
        if config.layer_count() > len(layers):
            config.fail("num_hidden_layers", "the length of hybrid_override_pattern")
        layers = layers[: config.layer_count()]
    return decoder(config, layers, rotary=(), draft_layers=tuple(drafts), draft_prefix="mtp.layers")


def _layers(config: Config, letters: str, words: str) -> list[Layer]:
    field = words if config.has(words) and not config.has(letters) else letters
    count = len(config.text(field) if field == letters else config.items(field))
    if not 0 < count <= MAX_LAYERS:
        config.fail(field, f"a pattern of 1 to {MAX_LAYERS} layers")
    builders = (
        dict.fromkeys(("M", "mamba", "linear_attention"), _mamba)
        | dict.fromkeys(("*", "attention", "full_attention"), _attention)
        | dict.fromkeys(("-", "mlp"), _mlp)
        | dict.fromkeys(("E", "moe"), _moe)
    )
    pattern = config.kinds_by_layer(field, count, builders)
    built = {build: (*build(config), Norms(("norm",))) for build in dict.fromkeys(pattern)}
    return [built[build] for build in pattern]


def _mamba(config: Config) -> Layer:
    block = Mamba2(
        heads=config.size("mamba_num_heads"),
        head_dim=config.size("mamba_head_dim"),
        groups=config.size("n_groups", "mamba_n_groups"),
        state_dim=config.size("ssm_state_size"),
        conv_kernel=config.size("conv_kernel", "mamba_d_conv"),
        chunk=config.size("chunk_size", "mamba_chunk_size", default=128),
        conv_bias=config.flag("use_conv_bias", True),
        projection_bias=config.flag("use_bias"),
        state_dtype=config.text("mamba_ssm_cache_dtype", default="float32"),
    )
    return (block,)


def _attention(config: Config) -> Layer:
    return (attention(config, name="mixer", window=window(config)),)


def _mlp(config: Config) -> Layer:
    return (mlp(config, name="mixer", gated=False, bias=config.flag("mlp_bias")),)


def _moe(config: Config) -> Layer:
    hidden, latent = config.size("hidden_size"), config.count("moe_latent_size")
    activation = config.text("mlp_hidden_act", default="relu2")
    routed = experts(
        config,
        "n_routed_experts",
        name="mixer.experts",
        gated=False,
        gating_evidence=f"Nemotron-H experts have no gate (mlp_hidden_act is {activation})",
        activation=activation,
        scoring="sigmoid",
        latent_size=latent or None,
    )
    shared = config.count("n_shared_experts") * config.count("moe_shared_expert_intermediate_size")
    blocks: Layer = (
        Router(routed.count, "mixer.gate", FLOAT32_MATH, score_bias=True),
        routed,
        *shared_experts(shared, "mixer.shared_experts", gated=False),
    )
    if not latent:
        return blocks
    down = Linear("fc1_latent_proj", Role.OTHER, hidden, (latent,))
    up = Linear("fc2_latent_proj", Role.OTHER, latent, (hidden,))
    return (*blocks, Listed((down, up), "mixer"))
