"""Attention that keeps a key and a value for each KV head."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from moemem.model.blocks.base import Block
from moemem.model.tensors import Axis, Dim, Linear, Module, Parameter, Role, Split, norm

_ROLE = Role.ATTENTION


@dataclass(frozen=True)
class Attention(Block):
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
    sinks: bool = False
    window: int | None = None
    chunk: int | None = None
    index_dim: int | None = None  # block-sparse attention caches one more key of this width

    def modules(self, hidden: int) -> Iterator[Module]:
        heads = Axis("attention heads", self.heads)
        kv_heads = Axis("KV heads", self.kv_heads, split=Split.COPY_IF_FEWER)
        queries = heads.of(self.head_dim * (2 if self.output_gate == "channel" else 1))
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
        if self.output_gate == "head":
            yield Linear("g_proj", _ROLE, hidden, (heads,))
        if self.sinks:
            yield Parameter("sinks", _ROLE, (heads,))
