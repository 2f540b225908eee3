"""What one of vLLM's workers holds and runs: the input of every formula in this package."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from moemem.budget.prediction import Workload
from moemem.engines.vllm.all2all import BATCHED_ALL_TO_ALL
from moemem.engines.vllm.as_built import as_built
from moemem.engines.vllm.deployment import VllmDeployment
from moemem.engines.vllm.kernels import EMULATION
from moemem.engines.vllm.memory.fitted import Constants
from moemem.engines.vllm.rules import BudgetRules
from moemem.engines.vllm.settings import Settings
from moemem.engines.vllm.weights.rank import LEAVE_OUT_VISION, rank_weights
from moemem.errors import UnsupportedError
from moemem.model.blocks.base import Block, Layer
from moemem.model.blocks.vision import Vision
from moemem.model.description import BlockT, Model
from moemem.model.drafts import Draft
from moemem.model.tensors import Role
from moemem.weights.experts import ExpertShard
from moemem.weights.layout import Rank
from moemem.weights.rank import RankWeights
from moemem.weights.tensors import ITEM_BYTES


@dataclass(frozen=True)
class Worker:
    model: Model
    deployment: VllmDeployment
    settings: Settings
    weights: RankWeights
    draft: Draft | None
    fitted: Constants
    has_peers: bool
    # These two are known once every stage's layers are.
    block_size: int = 0
    short_request_bytes: int = 0  # of the cache, for a prompt of a few tokens

    @property
    def rank(self) -> Rank:
        return self.weights.rank

    @property
    def tp(self) -> int:
        return self.deployment.layout.tp

    @property
    def generation(self) -> int:
        return self.deployment.gpu.generation

    @cached_property
    def rules(self) -> BudgetRules:
        return self.deployment.release.budget

    @property
    def is_last(self) -> bool:
        return self.rank.pp == self.deployment.layout.pp - 1

    @property
    def vision(self) -> Vision | None:
        return self.model.vision if self.weights.has_vision and self.rank.pp == 0 else None

    @property
    def drafts(self) -> bool:
        """Whether a second network runs here after the model."""
        return bool(self.draft or self.weights.draft_layers)

    @property
    def networks(self) -> int:
        return 2 if self.drafts else 1

    @property
    def batch(self) -> int:
        """The tokens of the largest step."""
        return self.settings.max_num_batched_tokens

    @property
    def element_bytes(self) -> int:
        return ITEM_BYTES[self.settings.dtype]

    @property
    def hidden_bytes(self) -> int:
        return self.model.hidden_size * self.element_bytes

    @property
    def dispatched_tokens(self) -> int:
        """The most that this rank sends to the experts at once."""
        chunk = self.rules.all_to_all_chunk
        if self.settings.all2all_backend not in BATCHED_ALL_TO_ALL or not chunk:
            return self.batch
        return self.deployment.variable("VLLM_MOE_DP_CHUNK_SIZE", chunk)

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        own = self.model.layers[self.weights.layers.start : self.weights.layers.stop]
        predicted = self.model.draft_layers[: self.weights.draft_layers]
        return own + predicted + (self.draft.layers if self.draft else ())

    @cached_property
    def shards(self) -> list[ExpertShard]:
        return [shard for _, shard in self.weights.moe_parts]

    @cached_property
    def distinct_blocks(self) -> tuple[Block, ...]:
        return distinct_blocks(self.layers)

    def blocks(self, kind: type[BlockT]) -> Iterator[BlockT]:
        return (block for block in self.distinct_blocks if isinstance(block, kind))


def distinct_blocks(layers: Iterable[Iterable[Block]]) -> tuple[Block, ...]:
    """By identity: hashing a block is slow, and a family builds each once."""
    return tuple({id(block): block for layer in layers for block in layer}.values())


def make_worker(
    workload: Workload,
    deployment: VllmDeployment,
    settings: Settings,
    rank: Rank,
    fitted: Constants,
) -> Worker:
    weights = rank_weights(workload.model, deployment, rank)
    if weights.bytes_by_role[Role.UNRECOGNIZED]:
        advice = LEAVE_OUT_VISION if weights.has_vision else ""
        raise UnsupportedError(
            "This model has tensors that are part of no block that moemem knows, so its cache and "
            f"activations cannot be sized. `moemem estimate` gives its weights.{advice}"
        )
    if any(shard.kernel == EMULATION for _, shard in weights.moe_parts):
        raise UnsupportedError(
            f"vLLM {deployment.release} only emulates this format on the {deployment.gpu.name}, by "
            "no rule that moemem has. `moemem estimate` gives the weights."
        )
    model = as_built(workload.model, deployment)
    draft = workload.draft if rank.pp == deployment.layout.pp - 1 else None
    return Worker(model, deployment, settings, weights, draft, fitted, workload.has_peers)
