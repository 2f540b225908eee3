"""One start of vLLM: a ledger for each pipeline stage, and the pool of blocks that they share."""

from dataclasses import dataclass, replace
from functools import cached_property

from moemem.budget.prediction import Blocks, Workload
from moemem.budget.terms import Amount, exactly
from moemem.engines.vllm.architectures import length_limits
from moemem.engines.vllm.deployment import VllmDeployment
from moemem.engines.vllm.memory.fitted import fitted_constants
from moemem.engines.vllm.memory.ledger import Ledger, make_ledger
from moemem.engines.vllm.memory.pages import Pages
from moemem.engines.vllm.memory.pool import Pool
from moemem.engines.vllm.memory.worker import make_worker
from moemem.engines.vllm.refusals import check_serving
from moemem.engines.vllm.settings import Settings, resolve
from moemem.engines.vllm.weights.rank import rank_weights
from moemem.units import ceil_div
from moemem.weights.layout import Rank


@dataclass(frozen=True)
class Start:
    workload: Workload
    deployment: VllmDeployment
    settings: Settings
    ledgers: tuple[Ledger, ...]
    pool: Pool

    @cached_property
    def tightest(self) -> Ledger:
        """The stage with room for the fewest blocks; where one has none, the furthest short."""
        if any(ledger.room.bytes <= 0 for ledger in self.ledgers):
            return min(self.ledgers, key=lambda ledger: ledger.room.bytes)
        caching = (ledger for ledger in self.ledgers if self.block_bytes(ledger))
        return min(caching, key=lambda ledger: ledger.room.bytes / self.block_bytes(ledger))

    @cached_property
    def blocks(self) -> Blocks:
        kv, block = self.kv(self.tightest), max(1, self.block_bytes(self.tightest))
        return Blocks(*(max(0, size) // block for size in (kv.bytes, kv.low, kv.high)))

    @property
    def context_limit(self) -> int | None:
        """The model's own, whatever the memory."""
        return length_limits(self.workload.model, self.deployment.release)[1]

    @cached_property
    def longest_contexts(self) -> tuple[int, int]:
        """The longest request that likely passes vLLM's check, and the longest that surely does."""
        longest = max(self.context_limit or 0, self.settings.max_model_len)

        def within(ledger: Ledger, room: int) -> int:
            blocks = room // max(1, self.block_bytes(ledger)) - self._null_blocks
            return self.pool.longest_request(blocks, longest)

        sure = min(within(ledger, self.checked_room(ledger).low) for ledger in self.ledgers)
        return within(self.tightest, self.checked_room(self.tightest).bytes), sure

    @property
    def max_model_len(self) -> int:
        if self.settings.auto_fits_max_model_len and (longest := self.longest_contexts[0]):
            return min(longest, self.settings.max_model_len)
        return self.settings.max_model_len

    def ledger_of(self, rank: Rank | None) -> Ledger:
        if rank is None:
            return self.tightest
        leader = self.ledgers[rank.pp].worker
        weights = rank_weights(self.workload.model, self.deployment, rank)
        return make_ledger(replace(leader, weights=weights))

    def block_bytes(self, ledger: Ledger) -> int:
        return self.pool.block_bytes[ledger.worker.rank.pp]

    def needed_bytes(self, ledger: Ledger, length: int) -> int:
        """For one request."""
        return (self.pool.request_blocks(length) + self._null_blocks) * self.block_bytes(ledger)

    def workload_bytes(self, ledger: Ledger) -> int:
        """For the workload's requests, which the replicas share, or else for one of full length."""
        pool, length = self.pool, self.workload.request_tokens(self.max_model_len)
        requests = ceil_div(self.workload.concurrency, self.deployment.layout.dp)
        blocks = requests * pool.request_blocks(length)
        if self.workload.lengths:
            blocks = min(blocks, requests * pool.kept_blocks(length) + pool.step_blocks)
        blocks = max(blocks, pool.request_blocks(self.max_model_len))
        return (blocks + self._null_blocks) * self.block_bytes(ledger)

    def fixed_kv_bytes(self, ledger: Ledger) -> int | None:
        """The cache's size where a flag sets it, whatever the profile run finds."""
        options = self.deployment.options
        if options.num_gpu_blocks_override:
            return options.num_gpu_blocks_override * self.block_bytes(ledger)
        return options.kv_cache_memory_bytes

    def kv(self, ledger: Ledger) -> Amount:
        fixed = self.fixed_kv_bytes(ledger)
        return ledger.room if fixed is None else exactly(fixed)

    def checked_room(self, ledger: Ledger) -> Amount:
        """What vLLM holds one request against."""
        if self.deployment.release.budget.checks_block_override:
            return self.kv(ledger)
        asked = self.deployment.options.kv_cache_memory_bytes
        return exactly(asked) if asked else ledger.room

    @property
    def _null_blocks(self) -> int:
        return int(self.deployment.release.budget.reserves_null_block)


def simulate(workload: Workload, deployment: VllmDeployment) -> Start:
    """Raises `Refused` where vLLM would not get as far as memory."""
    check_serving(workload.model, deployment)
    settings = resolve(workload.model, deployment)
    workers = [
        make_worker(workload, deployment, settings, rank, fitted_constants())
        for rank in deployment.layout.stage_leaders()
    ]
    stages = [[block for layer in worker.layers for block in layer] for worker in workers]
    pages = Pages(stages, workload.model.hidden_size, deployment, settings)
    pool = pages.pool()
    blocks = pool.short_request_blocks(settings.num_speculative_tokens)
    ledgers = (
        make_ledger(replace(worker, block_size=pages.block_size, short_request_bytes=blocks * size))
        for worker, size in zip(workers, pool.block_bytes, strict=True)
    )
    return Start(workload, deployment, settings, tuple(ledgers), pool)
