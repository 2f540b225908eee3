"""Attention that keeps a key and a value for each KV head."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from moemem.model.blocks.base import Block
from moemem.model.tensors import Axis, Dim, Linear, Module, Parameter, Role, Split, norm

if TYPE_CHECKING:
    from moemem.model.blocks.latent import Indexer

_ROLE = Role.ATTENTION


@dataclass(frozen=True)
class Attention(Block):
    """Multi-head or grouped-query attention."""

    heads: int
    kv_heads: int
    head_dim: int
    value_dim: int
    name: str = "self_attn"
    qkv_name: str = "qkv_proj"
    output_name: str = "o_proj"
    qkv_bias: bool = False
    output_bias: bool = False
    # One weight for every head; or one for each channel, whole or split with the heads.
    qk_norm: Literal["head", "whole", "split"] | None = None
    output_gate: Literal["channel", "head"] | None = None
    fuses_gate: bool = True  # a gate for each channel is part of the query's matrix
    sinks: bool = False
    window: int | None = None
    chunk: int | None = None
    index_dim: int | None = None  # block-sparse attention caches one more key of this width
    indexer: "Indexer | None" = None  # as latent attention's, with queries from the hidden state

    def modules(self, hidden: int) -> Iterator[Module]:
        heads = Axis("attention heads", self.heads)
        kv_heads = Axis("KV heads", self.kv_heads, split=Split.COPY_IF_FEWER)
        has_fused_gate = self.output_gate == "channel" and self.fuses_gate
        queries = heads.of(self.head_dim * (2 if has_fused_gate else 1))
        keys = kv_heads.of(self.head_dim)
        outputs: tuple[Dim, ...] = (queries, keys, kv_heads.of(self.value_dim))
        if self.index_dim:
            outputs += (kv_heads.of(self.index_dim), self.index_dim)
            yield from norm("index_q_norm", self.index_dim)
            yield from norm("index_k_norm", self.index_dim)
        sources = ("q_proj", "k_proj", "v_proj")
        yield Linear(self.qkv_name, _ROLE, hidden, outputs, sources, self.qkv_bias)
        values = heads.of(self.value_dim)
        yield Linear(self.output_name, _ROLE, values, (hidden,), bias=self.output_bias)

        if self.qk_norm:
            sizes: dict[str, tuple[Dim, Dim]] = {
                "head": (self.head_dim, self.head_dim),
                "whole": (self.heads * self.head_dim, self.kv_heads * self.head_dim),
                "split": (queries, keys),
            }
            for name, size in zip(("q_norm", "k_norm"), sizes[self.qk_norm], strict=True):
                yield from norm(name, size)
        if self.output_gate and not has_fused_gate:
            yield Linear(
                "g_proj", _ROLE, hidden, (heads if self.output_gate == "head" else values,)
            )
        if self.indexer:
            queries_and_key = (self.indexer.heads + 1) * self.indexer.head_dim
            yield Linear("indexer.index_qk_proj", _ROLE, hidden, (queries_and_key,))
        if self.sinks:
            yield Parameter("sinks", _ROLE, (heads,))


@dataclass(frozen=True)
class ConvolvedAttention(Attention):
    """Inkling's: learned relative positions, and short convolutions that cache their inputs.

    They run over the keys, the values, and the outputs of attention and of the layer's MLP.
    """

    conv_kernel: int = 1
    position_dim: int = 1

    def modules(self, hidden: int) -> Iterator[Module]:
        heads = Axis("attention heads", self.heads, self.head_dim)
        keys = Axis("KV heads", self.kv_heads, self.head_dim)
        stream = Axis("hidden channels", hidden)
        outputs = (heads, keys, keys, heads.of(self.position_dim))
        yield Linear("qkvr", _ROLE, hidden, outputs, ("wq_du", "wk_dv", "wv_dv", "wr_du"))
        yield Linear("wo_ud", _ROLE, heads, (hidden,))
        for name, channels in {"k": keys, "v": keys, "attn": stream, "mlp": stream}.items():
            yield Parameter(f"{name}_sconv.weight", _ROLE, (channels, self.conv_kernel))
