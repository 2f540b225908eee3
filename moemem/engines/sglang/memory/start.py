"""A start of SGLang, step by step: load, size the pools, capture graphs, serve a prompt."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from moemem.budget.prediction import Workload
from moemem.budget.terms import Amount, Term, exactly, independent_total, smallest
from moemem.engines.sglang.deployment import SglangDeployment
from moemem.engines.sglang.memory import inside, outside
from moemem.engines.sglang.memory.pools import Pools, Sizer, sizers
from moemem.engines.sglang.memory.worker import Scheduler
from moemem.engines.sglang.releases import Quirk
from moemem.engines.sglang.settings import resolve
from moemem.engines.sglang.weights.build import build_of
from moemem.engines.sglang.weights.rank import built_weights, draft_parts
from moemem.model.blocks.recurrent import RECURRENT_BLOCKS
from moemem.model.speculation import own_draft_layers
from moemem.results.words import Kind
from moemem.units import GIB


def summed(terms: Iterable[Term]) -> Amount:
    """A bound is no error, so it is added in full."""
    listed = list(terms)
    sized = independent_total([term.amount for term in listed if term.name != "unsized"])
    return sum((term.amount for term in listed if term.name == "unsized"), sized)


class Stage(NamedTuple):
    """The first GPU of a pipeline stage, as far as the fraction has no part in it."""

    worker: Scheduler
    sizer: Sizer
    before: tuple[Term, ...]
    charged: tuple[Term, ...]
    load_peak: Amount
    free_before_loading: Amount
    sized: Amount  # the sum of the charged terms, but for mere bounds
    bounds: Amount


class Afterwards(NamedTuple):
    """The same GPU once the pools are there."""

    pool_bytes: int
    spare: Amount  # what is then free
    set_up: tuple[Term, ...]
    graphs: tuple[Term, ...]
    prompt: Term
    has_prefill_graphs: bool


@dataclass(frozen=True)
class Startup:
    stages: tuple[Stage, ...]
    fraction: float

    def budget_of(self, stage: Stage) -> Amount:
        limit = stage.free_before_loading * self.fraction
        return independent_total([limit, -stage.sized]) - stage.bounds

    @cached_property
    def budget(self) -> Amount:
        """For the pools. Every rank goes by the one that has the least free."""
        return smallest(*map(self.budget_of, self.stages))

    @cached_property
    def pools(self) -> Pools:
        return self.pools_in(self.budget.bytes)

    def pools_in(self, budget: int) -> Pools:
        """All stages take the smallest count of tokens."""
        caching = [stage for stage in self.stages if stage.sizer.token_bytes] or self.stages
        return min(stage.sizer.pools(budget) for stage in caching)

    def least_budget(self, tokens: int, requests: int) -> int:
        return max(stage.sizer.least_budget(tokens, requests) for stage in self.stages)

    def afterwards(self, stage: Stage) -> Afterwards:
        worker, sizer, pools = stage.worker, stage.sizer, self.pools
        pool_bytes = sizer.bytes_of(pools)
        # The pools take up any error in what was charged, unless --max-total-tokens stops them.
        room = self.budget_of(stage)
        is_capped = pools.tokens + worker.resolved.page_size > (sizer.max_total_tokens or 2**63)
        unused = room - pool_bytes if is_capped else exactly(room.bytes - pool_bytes)
        spare = stage.free_before_loading * (1 - self.fraction) + unused
        uncounted = int(pools.tokens * sizer.uncounted_token) * worker.has_draft
        set_up = tuple(outside.set_up_terms(worker, pools, uncounted))
        sizes = _captured_prefills(worker, (spare - summed(set_up)).bytes)
        kind: Kind = "assumed" if worker.has_peers else "fitted"
        graphs = (
            Term("graphs", "Decode graphs", kind, outside.decode_graphs(worker, pools), "outside"),
            Term(
                "prefill_graphs",
                "Prefill graphs",
                kind,
                outside.prefill_graphs(worker, sizes),
                "outside",
            ),
        )
        size = outside.long_prompt(worker, sizes, pools)
        prompt = Term("activations", "A long prompt", "fitted", size, "outside")
        return Afterwards(pool_bytes, spare, set_up, graphs, prompt, bool(sizes))


def _captured_prefills(worker: Scheduler, free_bytes: int) -> tuple[int, ...]:
    """SGLang can still drop these graphs after its default fraction has made room for them."""
    deployment, model = worker.deployment, worker.workload.model
    if Quirk.DROPS_PREFILL_GRAPHS in deployment.quirks(model) and model.has(*RECURRENT_BLOCKS):
        return ()
    least = deployment.rules.least_free_gib_for_prefill_graphs * GIB
    if least and free_bytes < least and not deployment.args.cuda_graph_backend_prefill:
        return ()
    return worker.resolved.prefill_graphs


def simulate(workload: Workload, deployment: SglangDeployment) -> Startup:
    """Raises `Refused`."""
    stages = tuple(_stages(workload, deployment))
    return Startup(stages, stages[0].worker.resolved.mem_fraction_static)


def _stages(workload: Workload, deployment: SglangDeployment) -> Iterator[Stage]:
    model, layout = workload.model, deployment.layout
    build, resolved = build_of(model, deployment), resolve(model, deployment)
    own_layers = own_draft_layers(deployment.speculation, model)
    if (
        Quirk.LOADS_ALL_DRAFT_LAYERS not in deployment.quirks(model)
        and own_layers is model.draft_layers
    ):
        own_layers = own_layers[:1]
    runner = deployment.args.speculative_moe_runner_backend or build.runner
    parts = draft_parts(model, own_layers, build._replace(runner=runner)) if own_layers else ()
    layers = workload.draft.layers if workload.draft else own_layers
    for rank, sizer in zip(
        layout.stage_leaders(),
        sizers(model, build.stages, layers, resolved, deployment),
        strict=True,
    ):
        weights = built_weights(model, build, rank)
        drafts = parts if rank.pp == layout.pp - 1 else ()
        worker = Scheduler(workload, deployment, resolved, build, weights, drafts)
        before, charged = tuple(inside.before_loading(worker)), tuple(inside.charged_terms(worker))
        free = exactly(deployment.gpu.memory_bytes) - summed(before)
        sized = summed(term for term in charged if term.name != "unsized")
        bounds = summed(term for term in charged if term.name == "unsized")
        yield Stage(worker, sizer, before, charged, inside.load_peak(worker), free, sized, bounds)
