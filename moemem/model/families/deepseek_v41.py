"""DeepSeek V4.1: V4 with compressed caches that layers share, n-gram memory and vision."""

from dataclasses import replace

from moemem.model.blocks.base import Block, Layer, Listed
from moemem.model.blocks.compressed import CompressedAttention, SharedCompressedAttention
from moemem.model.blocks.vision import (
    Vision,
    dense,
    layer_norm,
    self_attention,
    two_layers,
    unquantized,
)
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import language
from moemem.model.families.deepseek import indexer
from moemem.model.families.deepseek_v4 import deepseek_v4
from moemem.model.tensors import Axis, Linear, Parameter, Role


def deepseek_v41(outer: Config) -> Model:
    config = language(outer)
    model = deepseek_v4(config)
    writers, indexers, with_memory = (
        set(config.counts(f"{kind}_layer_ids")) for kind in ("kv_source", "index_source", "engram")
    )

    def layer(index: int, blocks: Layer) -> Layer:
        def shared(block: CompressedAttention) -> Block:
            block = replace(block, indexer=indexer(config) if index in indexers else None)
            return SharedCompressedAttention(**vars(block), writes_cache=index in writers)

        own = (shared(each) if isinstance(each, CompressedAttention) else each for each in blocks)
        return (*own, *([_engram(config)] if index in with_memory else []))

    layers = tuple(layer(index, blocks) for index, blocks in enumerate(model.layers))
    dspark = tuple(layer(len(layers), blocks) for blocks in model.dspark_layers)
    vision = _vision(outer.section("vision_config"), model.hidden_size)
    # Its extra layers draft by another method than multi-token prediction.
    return replace(
        model,
        layers=layers,
        vision=vision,
        draft_layers=(),
        dspark_layers=dspark,
        names_mtp=False,
    )


def _engram(config: Config) -> Listed:
    """The n-gram tables themselves stay in host memory, and only their readers are on the GPU."""
    streams, hidden = config.size("hc_mult"), config.size("hidden_size")
    lookups = (config.size("engram_max_ngram_size") - 1) * config.size("engram_n_heads")
    outputs = Axis("n-gram channels", (streams + 1) * hidden)
    modules = (
        Linear("wkv", Role.OTHER, lookups * config.size("engram_head_dim"), (outputs,)),
        Parameter("q_weight", Role.OTHER, (streams, hidden)),
        Parameter("k_weight", Role.OTHER, (streams, hidden)),
    )
    return Listed(modules, "engram")


def _vision(config: Config, hidden: int) -> Vision:
    width, heads, patch = map(config.size, ("hidden_size", "num_attention_heads", "patch_size"))
    mlp_width, merge = config.size("intermediate_size"), config.size("downsample_ratio") ** 2
    channels = Axis("vision MLP channels", mlp_width)
    layer = unquantized(
        *layer_norm("norm1", width, bias=False),
        *layer_norm("norm2", width, bias=False),
        *self_attention("attn.wqkv", "attn.wo", width, heads),
        dense("mlp.w1", width, channels, channels, bias=False),
        dense("mlp.w2", channels, width, bias=False),
    )
    ends = unquantized(
        dense("vision.patch_embed.proj", 3 * patch**2, width),
        *layer_norm("vision.norm", width, bias=False),
        *two_layers("aligner.w1", "aligner.w2", width * merge, hidden, hidden),
    )
    depth, tokens = config.layer_count(), config.size("max_image_tokens")
    sizes = (depth, width, heads, mlp_width, patch, merge)
    return Vision(
        "vision.blocks",
        *sizes,
        layer,
        ends,
        tokens_per_image=tokens,
        modalities=("image",),
        whole_if_heads_do_not_split=True,
    )
