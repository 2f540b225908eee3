"""Attention that pools older tokens into fewer cached vectors."""

from collections.abc import Iterator
from dataclasses import dataclass

from moemem.model.blocks.base import Block
from moemem.model.blocks.latent import Indexer
from moemem.model.tensors import Axis, Dim, Linear, Module, Parameter, Role, norm

_ROLE = Role.ATTENTION


@dataclass(frozen=True)
class CompressedAttention(Block):
    """A window of recent tokens, and one cached vector for every `ratio` older ones."""

    heads: int
    head_dim: int
    rope_dim: int
    query_rank: int
    output_rank: int
    output_groups: int
    window: int
    ratio: int  # 0 keeps the window alone
    indexer: Indexer | None = None
    name: str = "attn"

    def modules(self, hidden: int) -> Iterator[Module]:
        heads = Axis("attention heads", self.heads)
        groups = Axis("attention output groups", self.output_groups, self.output_rank)
        group_inputs = self.heads * self.head_dim // self.output_groups
        latents = (self.query_rank, self.head_dim)
        yield Parameter("attn_sink", _ROLE, (heads,), "float32")
        yield Linear("fused_wqa_wkv", _ROLE, hidden, latents, ("wq_a", "wkv"))
        yield from norm("q_norm", self.query_rank)
        yield from norm("kv_norm", self.head_dim)
        yield Linear("wq_b", _ROLE, self.query_rank, (heads.of(self.head_dim),))
        yield Linear("wo_a", _ROLE, group_inputs, (groups,))
        yield Linear("wo_b", _ROLE, groups, (hidden,))
        if self.indexer:
            yield from self.indexer.query_modules(hidden, self.query_rank)
        yield from self._cache_writers(hidden)

    def _cache_writers(self, hidden: int) -> Iterator[Module]:
        if self.ratio:
            yield from self._compressor("compressor", hidden, self.head_dim)
        if self.indexer:
            yield from self._compressor("indexer.compressor", hidden, self.indexer.head_dim)

    def _compressor(self, name: str, hidden: int, width: int) -> Iterator[Module]:
        # Layers with an indexer compress overlapping spans, which doubles the width.
        span = width * (2 if self.indexer else 1)
        outputs: tuple[Dim, ...] = (span, span)
        yield Parameter(f"{name}.ape", _ROLE, (self.ratio, span), "float32")
        yield Linear(f"{name}.fused_wkv_wgate", _ROLE, hidden, outputs, quantizable=False)
        yield from norm(f"{name}.norm", width)


@dataclass(frozen=True)
class SharedCompressedAttention(CompressedAttention):
    """A few layers write the compressed cache and its index keys, and those after them read it."""

    writes_cache: bool = False

    def _cache_writers(self, hidden: int) -> Iterator[Module]:
        if not self.writes_cache:
            return
        outputs = (self.head_dim,) * (2 if self.ratio > 1 else 1)  # pooling needs a gate
        yield Linear("compressor.fused_wkv_wgate", _ROLE, hidden, outputs, quantizable=False)
        yield from norm("compressor.norm", self.head_dim)
        if self.indexer:
            width = self.indexer.head_dim
            yield Linear("indexer.wk", _ROLE, self.head_dim, (width,), quantizable=False)
            yield from norm("indexer.k_norm", width)
