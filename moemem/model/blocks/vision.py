"""A vision encoder, with the projector that joins it to the language model."""

from dataclasses import dataclass

from moemem.model.tensors import Axis, Dim, Linear, Module, Parameter, Role, norm


@dataclass(frozen=True)
class Vision:
    layer_prefix: str
    depth: int
    width: int
    heads: int
    mlp_width: int
    patch_size: int
    patches_per_token: int
    layer: tuple[Module, ...]  # named from `layer_prefix.N`
    ends: tuple[Module, ...]  # patch embedding, merger and projector, by their whole names
    # The largest input that the model's processor makes by default; None where it has no bound.
    tokens_per_image: int | None = None
    tokens_per_video: int | None = None
    modalities: tuple[str, ...] = ("image", "video")
    unsized_inputs: tuple[str, ...] = ()  # the modalities whose memory in a run is not known
    whole_if_heads_do_not_split: bool = False
    frames_per_patch: int = 1
    deepstack_levels: int = 0  # inner layers whose output joins the language model's first ones


# Encoders that moemem cannot size. The model is then sized only where a command leaves them out.
UNKNOWN_ENCODERS = Vision("", 0, 1, 1, 1, 1, 1, (), (), modalities=("image", "video", "audio"))


def dense(name: str, inputs: Dim, *outputs: Dim, bias: bool = True) -> Linear:
    return Linear(name, Role.VISION, inputs, outputs, bias=bias)


def table(name: str, *shape: Dim) -> Parameter:
    return Parameter(name, Role.VISION, shape)


def layer_norm(name: str, size: int, *, bias: bool = True) -> list[Module]:
    return norm(name, size, Role.VISION, bias=bias)


def two_layers(
    first: str, second: str, inputs: int, middle: int, outputs: int, *, bias: bool = True
) -> list[Module]:
    """An MLP whose middle is split over the ranks."""
    channels = Axis("vision MLP channels", middle)
    return [dense(first, inputs, channels, bias=bias), dense(second, channels, outputs, bias=bias)]


def gated_mlp(name: str, width: int, middle: int, *, bias: bool) -> list[Module]:
    channels = Axis("vision MLP channels", middle)
    return [
        dense(f"{name}.gate_up_proj", width, channels, channels, bias=bias),
        dense(f"{name}.down_proj", channels, width, bias=bias),
    ]


def self_attention(
    qkv: str, output: str, width: int, heads: int, inner: int | None = None, *, bias: bool = True
) -> list[Module]:
    split = Axis("vision attention heads", heads, (inner or width) // heads)
    fused = dense(qkv, width, split, split, split, bias=bias)
    return [
        fused._replace(sources=("q_proj", "k_proj", "v_proj", "qkv_proj")),
        dense(output, split, width, bias=bias),
    ]


def clip_layer(width: int, heads: int, mlp_width: int) -> tuple[Module, ...]:
    return (
        *layer_norm("layer_norm1", width),
        *layer_norm("layer_norm2", width),
        *self_attention("self_attn.qkv_proj", "self_attn.out_proj", width, heads),
        *two_layers("mlp.fc1", "mlp.fc2", width, mlp_width, width),
    )


def unquantized(*modules: Module) -> tuple[Module, ...]:
    """For an encoder that stays 16-bit whatever the rest of the model is."""
    return tuple(m._replace(quantizable=False) if isinstance(m, Linear) else m for m in modules)
