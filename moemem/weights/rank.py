"""Every tensor that one rank holds, whichever engine built it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from moemem.model.tensors import Role
from moemem.weights.experts import ExpertShard
from moemem.weights.layout import Rank
from moemem.weights.tensors import Tensor, allocated_bytes


class Part(NamedTuple):
    """Tensors that are built together, once for each of `indices`."""

    prefix: str  # such as "model.layers"; empty where the tensors' names are whole
    indices: tuple[int, ...]
    tensors: tuple[Tensor, ...]  # as created, routed experts included
    loaded: tuple[Tensor, ...]  # after repacking, with the copies that it makes
    experts: ExpertShard | None
    transient_bytes: int  # held beside them while they load
    is_draft: bool = False


@dataclass(frozen=True)
class RankWeights:
    """All the tensors that an engine creates on one GPU."""

    rank: Rank
    layers: range
    dtype: str
    parts: tuple[Part, ...]
    buffers: tuple[Tensor, ...]
    has_vision: bool
    draft_layers: int  # of the model's own checkpoint, that speculation loads here
    warnings: tuple[str, ...] = ()
    host_bytes: int = 0  # of the parameters, those that are made in host memory and stay there

    @property
    def moe_parts(self) -> list[tuple[Part, ExpertShard]]:
        return [(part, part.experts) for part in self.parts if part.experts]

    def expert_bytes(self, size: Callable[[ExpertShard], int]) -> int:
        """A sum over the model's own MoE layers."""
        return sum(len(p.indices) * size(shard) for p, shard in self.moe_parts if not p.is_draft)

    @property
    def doubled_bytes(self) -> int:
        return self.expert_bytes(lambda shard: shard.doubled_bytes)

    @property
    def waste(self) -> dict[str, int]:
        """The bytes among the routed experts that hold nothing, by their cause."""
        padding = self.expert_bytes(lambda shard: shard.padding_bytes)
        return {"expert_padding": padding, "doubled_w13": self.doubled_bytes}

    @cached_property
    def bytes_by_role(self) -> Counter[Role]:
        sizes: Counter[Role] = Counter()
        for part in self.parts:
            for held in part.tensors:
                sizes[Role.DRAFT if part.is_draft else held.role] += len(part.indices) * held.nbytes
        return sizes

    @property
    def parameter_bytes(self) -> int:
        return self.bytes_by_role.total()

    @cached_property
    def resident_bytes(self) -> int:
        """What the allocator counts once loading is over: the log's "Model loading took"."""
        held = [(len(part.indices), part.loaded) for part in self.parts] + [(1, self.buffers)]
        return sum(copies * allocated_bytes(t.nbytes) for copies, tensors in held for t in tensors)

    @property
    def load_peak_bytes(self) -> int:
        settled = max(self.resident_bytes, self.parameter_bytes - self.host_bytes)
        return settled + max(part.transient_bytes for part in self.parts)
