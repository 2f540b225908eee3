"""The layouts that people deploy on a kind of card, each as flags to append."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from moemem.budget.prediction import Workload
from moemem.engines import Change
from moemem.engines.levers import MOST_STAGES
from moemem.engines.vllm.deployment import VllmDeployment
from moemem.engines.vllm.flags.words import words_of
from moemem.engines.vllm.memory.names import TermName
from moemem.engines.vllm.memory.offloading import offloaded
from moemem.engines.vllm.memory.start import simulate
from moemem.engines.vllm.names import absences
from moemem.errors import Refused
from moemem.hardware import SM90, Gpu
from moemem.model.blocks.attention import Attention
from moemem.model.blocks.compressed import CompressedAttention
from moemem.model.blocks.feed_forward import Experts
from moemem.model.blocks.latent import LatentAttention
from moemem.model.blocks.recurrent import RECURRENT_BLOCKS
from moemem.model.description import Model
from moemem.model.tensors import Role
from moemem.units import ceil_div
from moemem.weights.layout import Layout

_REQUEST_SHARE = 0.9  # of a request's cache on one GPU, which no layout can undercut
_LOW_LATENCY = "deepep_low_latency"
# That back end moves 256 tokens at a time, so a longer prompt waits many steps for its first token.
_LONGEST_LOW_LATENCY_PROMPT = 1024


def layouts(
    workload: Workload, deployment: VllmDeployment, counts: Iterable[int]
) -> Iterator[Change]:
    floor, gpu = _floor(workload, deployment), deployment.gpu
    for count in counts:
        for layout in layouts_of(count, gpu, has_experts=workload.model.has(Experts)):
            change = deployment.layout_change(layout)
            shards = _context_shards(workload.model, deployment, layout)
            if floor.bytes_on(layout, deployment.context_shards) < gpu.memory_bytes:
                yield change
                if _may_use_deepep(workload, deployment, layout):
                    yield _with(change, "DeepEP", "all2all-backend", _LOW_LATENCY)
            if shards > 1 and floor.bytes_on(layout, shards) < gpu.memory_bytes:
                yield _with(change, f"DCP{shards}", "decode-context-parallel-size", shards)


def layouts_of(count: int, gpu: Gpu, *, has_experts: bool) -> Iterator[Layout]:
    """The simplest first: TP, then DP with EP, then PP."""
    sizes = gpu.tp_sizes(count)
    if count in sizes:
        yield Layout(count)
    if has_experts and count in sizes and count > 1:
        yield Layout(count, expert_parallel=True)
    # Every layer sends tokens between replicas, which takes the network of a data-centre node.
    if count <= gpu.node_gpus or (gpu.has_fast_links and has_experts):
        for tp in dict.fromkeys([1, *sizes] if count in sizes else [1, sizes[0]]):
            if tp < count:
                yield Layout(tp, dp=count // tp, expert_parallel=has_experts)
    for tp in sizes:
        if 1 < count // tp <= MOST_STAGES:
            yield Layout(tp, pp=count // tp, expert_parallel=has_experts and tp > 1)


def _context_shards(model: Model, deployment: VllmDeployment, layout: Layout) -> int:
    """The ranks that would otherwise each hold the same cache.

    With windows, recurrent state, sparse attention or a draft, decode context parallelism works
    only on some releases and back ends, so a search does not propose it there.
    """
    heads, latents = list(model.blocks(Attention)), list(model.blocks(LatentAttention))
    is_plain = not (
        model.has(CompressedAttention, *RECURRENT_BLOCKS)
        or any(block.window or block.chunk or block.index_dim for block in heads)
        or any(block.sparse for block in latents)
        or deployment.speculation
    )
    is_open = layout.gpus == layout.tp and not deployment.states("decode-context-parallel-size")
    kv_heads = max((block.kv_heads for block in heads), default=1)
    return layout.tp // kv_heads if is_plain and is_open else 1


def _may_use_deepep(workload: Workload, deployment: VllmDeployment, layout: Layout) -> bool:
    """Its buffers do not grow with the replicas, as those of the default back end do."""
    if workload.lengths and workload.lengths.input_len > _LONGEST_LOW_LATENCY_PROMPT:
        return False
    gpu = deployment.gpu
    is_wide = layout.tp == 1 and layout.dispatches_tokens and layout.gpus >= gpu.node_gpus
    is_settled = deployment.options.all2all_backend or absences(
        ["all2all-backend"], deployment.release.version
    )
    return is_wide and gpu.has_fast_links and gpu.generation >= SM90 and not is_settled


def _with(change: Change, summary: str, flag: str, value: object) -> Change:
    return Change(f"{change.summary} {summary}", (*change.flags, *words_of({flag: value})))


class _Floor(NamedTuple):
    """What a single GPU would hold. Split perfectly, it rules most layouts out at no cost."""

    experts: int = 0
    other_weights: int = 0
    request: int = 0
    splits_cache: bool = True
    concurrency: int = 1
    fixed: int = 0

    def bytes_on(self, layout: Layout, context_shards: int) -> int:
        cache = self.request * ceil_div(self.concurrency, layout.dp)
        cache //= layout.tp if self.splits_cache else context_shards
        split = self.other_weights // layout.tp + cache
        return self.experts // layout.gpus + split // layout.pp + self.fixed


def _floor(workload: Workload, deployment: VllmDeployment) -> _Floor:
    try:
        start = simulate(workload, deployment.changed(deployment.layout_change(Layout())))
    except Refused:
        return _Floor()
    (ledger,) = start.ledgers
    if ledger.amount(TermName.UNSIZED).low < 0 or offloaded(ledger.worker).host_bytes:
        return _Floor()
    weights, pool = ledger.worker.weights, start.pool
    experts = weights.bytes_by_role[Role.ROUTED_EXPERTS] + weights.bytes_by_role[Role.DRAFT]
    # A hybrid's blocks round differently at each TP size, a window's go with the batch, and `auto`
    # may shorten the context.
    may_shrink = pool.recurrent or pool.step_blocks or start.settings.auto_fits_max_model_len
    request = start.needed_bytes(ledger, start.max_model_len)
    return _Floor(
        experts,
        other_weights=weights.parameter_bytes - experts,
        request=0 if may_shrink else int(request * _REQUEST_SHARE),
        splits_cache=bool(workload.draft) or not workload.model.has(LatentAttention),
        concurrency=1 if workload.lengths else workload.concurrency,
        fixed=ledger.amount(TermName.CONTEXT, TermName.RUNTIME).high,
    )
