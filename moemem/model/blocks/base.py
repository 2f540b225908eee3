"""What every block offers, and the two that hold no mechanism of their own."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from moemem.errors import UnsupportedError
from moemem.model.tensors import Module, norm


class Block(ABC):
    name: str  # the prefix of its modules within a layer; may be empty

    @abstractmethod
    def modules(self, hidden: int) -> Iterator[Module]:
        """Its modules, named from the block, in a model whose residual stream is `hidden` wide."""


Layer = tuple[Block, ...]


@dataclass(frozen=True)
class Norms(Block):
    """A layer's norms of the hidden state."""

    names: tuple[str, ...] = ("input_layernorm", "post_attention_layernorm")
    bias: bool = False
    name: str = ""

    def modules(self, hidden: int) -> Iterator[Module]:
        for name in self.names:
            yield from norm(name, hidden, bias=self.bias)


@dataclass(frozen=True)
class Listed(Block):
    """Modules given one by one. They have no cache and no workspace."""

    items: tuple[Module, ...]
    name: str = ""

    def modules(self, hidden: int) -> Iterator[Module]:
        return iter(self.items)


def no_rule_for(block: Block, what: str) -> UnsupportedError:
    """For the last case of a `match` on a block, so that a new kind is never sized at zero."""
    return UnsupportedError(f"moemem has no rule for the {what} of a {type(block).__name__} block.")
