"""The frozen description of a model. Later code never sees the raw config."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from moemem.model.blocks.base import Block, Layer
from moemem.model.quantization import Quantization
from moemem.model.tensors import MODEL_DTYPE, Module

if TYPE_CHECKING:
    from moemem.model.blocks.vision import Vision

BlockT = TypeVar("BlockT", bound=Block)


class Rotary(NamedTuple):
    """A table of cosines and sines, which all layers of one kind share."""

    positions: int
    dim: int
    dtype: str = MODEL_DTYPE
    multimodal: bool = False


@dataclass(frozen=True, eq=False)  # compared by identity, so that it is a cheap key for caches
class Model:
    """A checkpoint's layers and sizes, before any engine has split or stored them."""

    architecture: str
    hidden_size: int
    vocab_size: int
    dtype: str
    layers: tuple[Layer, ...]
    max_length: int | None  # the longest context that the config names
    short_length: int | None = None  # the context before LongRoPE switches its factors
    yarn_length: int | None = None  # YaRN's original context times its factor
    tied_head: bool = False
    head_bias: bool = False
    head_dtype: str = MODEL_DTYPE
    whole_embedding: bool = False  # every rank holds all of it
    inlet: tuple[Module, ...] = ()  # beside the token embedding
    outlet: tuple[Module, ...] = ()  # before the head, such as the final norm
    rotary: tuple[Rotary, ...] = ()
    residual_streams: int = 1  # hyper-connections carry several copies of the hidden state
    vision: "Vision | None" = None
    draft_layers: tuple[Layer, ...] = ()  # multi-token prediction
    dspark_layers: tuple[Layer, ...] = ()  # what the checkpoint holds for that method instead
    names_mtp: bool = True  # the config speaks of such layers, though a family may not list them
    draft_prefix: str | None = None  # None numbers them on from the last layer
    quantization: Quantization | None = None
    inner_architecture: str | None = None  # of the language model, where another wraps it
    unchecked: str | None = None  # why this description was never compared with the engine

    def blocks(self, kind: type[BlockT]) -> Iterator[BlockT]:
        """The distinct blocks of one kind."""
        return (block for block in self._distinct_blocks if isinstance(block, kind))

    def has(self, *kinds: type[Block]) -> bool:
        return any(isinstance(block, kinds) for block in self._distinct_blocks)

    @cached_property
    def _distinct_blocks(self) -> tuple[Block, ...]:
        return tuple(dict.fromkeys(block for layer in self.layers for block in layer))
