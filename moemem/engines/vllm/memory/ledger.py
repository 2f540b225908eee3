"""One GPU's budget, as vLLM's worker adds it up (v1/worker/gpu_worker.py)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from moemem.budget.drafts import draft_loading_bytes, draft_weights
from moemem.budget.terms import (
    NOTHING,
    Amount,
    Term,
    exactly,
    independent_total,
    largest,
    smallest,
    total,
    up_to,
)
from moemem.engines.vllm.memory import buffers, communication, sampler
from moemem.engines.vllm.memory.dispatch import all_to_all
from moemem.engines.vllm.memory.encoder import encoder_cache
from moemem.engines.vllm.memory.graphs import (
    charges_graphs,
    graph_estimate,
    graph_memory,
    graphs_beyond_estimate,
)
from moemem.engines.vllm.memory.lora import lora_bytes
from moemem.engines.vllm.memory.names import TermName
from moemem.engines.vllm.memory.offloading import offloaded
from moemem.engines.vllm.memory.other_weights import unchecked_weights
from moemem.engines.vllm.memory.peaks import (
    compiling_excess,
    profiled_peak,
    stranded_scratch,
    warm_up_peak,
    warmed_up_peaks,
)
from moemem.engines.vllm.memory.repacking import repacking_residue
from moemem.engines.vllm.memory.unsized import unsized_terms
from moemem.engines.vllm.memory.worker import Worker
from moemem.engines.vllm.memory.workspace import has_assumed_scratch
from moemem.results.words import Kind
from moemem.units import GIB, MIB, human_bytes

LOADS_THROUGH_GPU = ("fastsafetensors", "instanttensor")
CHECKPOINT_FILE = 5 * GIB  # those loaders hold a whole file on the GPU, and this is a usual size
# v1/worker/extensible_kv_cache.py, 0.35.
_LEAST_MARGIN, _MARGIN_SHARE = GIB, 3 / 4
_DRIVER_PAGE = 2 * MIB
_BESIDE_THE_LIMIT = (TermName.CONTEXT, TermName.OTHER_PROCESSES, TermName.MARGIN)
_FOLLOW_THE_STEP = (TermName.ACTIVATIONS, TermName.MARGIN)  # so they err together


@dataclass(frozen=True)
class Ledger:
    worker: Worker
    terms: tuple[Term, ...]

    def amount(self, *names: TermName) -> Amount:
        return total(term.amount for term in self.terms if term.name in names)

    @property
    def unsized(self) -> list[Term]:
        return [term for term in self.terms if term.name == TermName.UNSIZED]

    def sized_only(self) -> "Ledger":
        return Ledger(self.worker, tuple(term for term in self.terms if term not in self.unsized))

    @property
    def requested(self) -> int:
        memory = self.worker.deployment.gpu.memory_bytes
        return math.ceil(memory * self.worker.settings.gpu_memory_utilization)

    @cached_property
    def free_at_start(self) -> Amount:
        taken = self.amount(TermName.CONTEXT, TermName.OTHER_PROCESSES)
        return exactly(self.worker.deployment.gpu.memory_bytes) - taken

    @cached_property
    def limit(self) -> Amount:
        """What the charged terms and the KV cache share."""
        if self.worker.settings.sizing != "after_warm_up":
            return exactly(self.requested)
        return smallest(exactly(self.requested), self.free_at_start - self.amount(TermName.MARGIN))

    @cached_property
    def room(self) -> Amount:
        """What is left for KV and state."""
        charged = [term for term in self.terms if term.charged]
        room = exactly(self.requested) - _combined(charged)
        if self.worker.settings.sizing != "after_warm_up":
            return room
        beside = [term for term in self.terms if term.name in _BESIDE_THE_LIMIT]
        return smallest(
            room, exactly(self.worker.deployment.gpu.memory_bytes) - _combined(charged + beside)
        )

    @property
    def resident(self) -> Amount:
        """The log's "Model loading took"."""
        return total(term.amount for term in self.terms if term.place == "weights")

    @property
    def load_peak(self) -> Amount:
        worker = self.worker
        extra = worker.weights.load_peak_bytes - worker.weights.resident_bytes
        extra += draft_loading_bytes(worker.draft, worker.tp) if worker.draft else 0
        extra += offloaded(worker).layer_bytes
        unbuilt = -self.amount(TermName.UNSIZED).low
        through_gpu = worker.deployment.options.load_format in LOADS_THROUGH_GPU
        staged = CHECKPOINT_FILE if through_gpu else 0
        # Whether the old and the new copy of a layer overlap in full depends on the kernel.
        return self.resident + Amount(extra, extra // 2 - unbuilt, extra + staged)

    def spare_beside(self, fixed_kv_bytes: int | None) -> Amount:
        """Free memory at the worst moment of warm-up, when the KV cache is already there."""
        memory = exactly(self.worker.deployment.gpu.memory_bytes)
        if fixed_kv_bytes is not None:
            return memory - total(term.amount for term in self.terms) - fixed_kv_bytes
        if self.worker.settings.sizing == "after_warm_up":
            return self.amount(TermName.MARGIN) - self.amount(TermName.CONNECTOR)
        return memory - self.requested - total(t.amount for t in self.terms if not t.charged)


def _combined(terms: Sequence[Term]) -> Amount:
    """A guess is no measured error, so those add end to end."""
    guesses = total(term.amount for term in terms if term.kind == "assumed")
    known = [term for term in terms if term.kind != "assumed"]
    step = total(term.amount for term in known if term.name in _FOLLOW_THE_STEP)
    others = (term.amount for term in known if term.name not in _FOLLOW_THE_STEP)
    return independent_total([step, *others]) + guesses


def make_ledger(worker: Worker) -> Ledger:
    late = _measured_terms if worker.settings.sizing == "after_warm_up" else _profiled_terms
    terms = (*_held_terms(worker), *late(worker), *_fitted_terms(worker), *unsized_terms(worker))
    return Ledger(worker, tuple(term for term in terms if term.amount != NOTHING))


def _held_terms(worker: Worker) -> Iterator[Term]:
    away = offloaded(worker)
    yield _weights(worker, away.host_bytes)
    yield Term(TermName.PREFETCH, "Prefetched layers", "derived", exactly(away.prefetch_bytes))
    yield Term(TermName.LORA, "LoRA slots", "derived", exactly(lora_bytes(worker)), "weights")
    residue = repacking_residue(worker)
    yield Term(TermName.REPACKING, "Left over from repacking", "fitted", residue, "weights")
    slack = worker.fitted.loading_slack_bytes.times()
    yield Term(TermName.SLACK, "Left over from loading", "fitted", slack, "weights")
    own = exactly(buffers.model_buffers(worker))
    yield Term(TermName.MODEL_BUFFERS, "The model's buffers", "derived", own, "weights")
    if worker.draft:
        draft = draft_weights(worker.draft, worker.tp)
        kind: Kind = "assumed" if worker.draft.assumed else "derived"
        yield Term(TermName.DRAFT, "Draft weights", kind, draft, "weights")
    staging = exactly(buffers.connector_buffers(worker))
    yield Term(TermName.CONNECTOR, "KV connector's buffer", "derived", staging, "outside")
    workspace = exactly(buffers.shared_workspace(worker))
    yield Term(TermName.MOE_WORKSPACE, "MoE workspace", "derived", workspace)
    transfer = exactly(buffers.expert_transfer_buffer(worker))
    yield Term(TermName.EPLB, "EPLB transfer buffer", "derived", transfer)
    yield Term(TermName.ALL_TO_ALL, "All-to-all buffers", *all_to_all(worker))
    yield Term(TermName.ENCODER_CACHE, "Encoder cache", "derived", encoder_cache(worker))
    scratch = exactly(sampler.profiled_scratch(worker))
    yield Term(TermName.SAMPLER_SCRATCH, "Top-p scratch", "derived", scratch)
    runner = exactly(buffers.runner_buffers(worker))
    inputs = Term(TermName.RUNNER_BUFFERS, "Input and sampler buffers", "derived", runner)
    yield _made_before_profiling(worker, inputs)
    received = buffers.stage_inputs(worker)
    inputs = Term(TermName.STAGE_INPUTS, "Inputs from the stage before", "derived", received)
    # The V1 runner makes these in the profile run.
    yield _made_before_profiling(worker, inputs) if worker.settings.v2_runner else inputs


def _made_before_profiling(worker: Worker, term: Term) -> Term:
    """A release that charges only the growth of torch's peak misses it."""
    return term._replace(place="outside") if worker.settings.sizing == "peak" else term


def _weights(worker: Worker, host_bytes: int) -> Term:
    label = f"Weights, less {human_bytes(host_bytes)} on the host" if host_bytes else "Weights"
    if worker.model.unchecked:
        size = unchecked_weights(worker) - host_bytes
        return Term(TermName.WEIGHTS, label, "assumed", size, "weights")
    size = exactly(worker.weights.resident_bytes - host_bytes)
    return Term(TermName.WEIGHTS, label, "derived" if host_bytes else "exact", size, "weights")


def _profiled_terms(worker: Worker) -> Iterator[Term]:
    """To 0.33 the cache is sized from a dummy run, and what comes later must fit outside it."""
    moment, peak = profiled_peak(worker)
    yield Term(
        TermName.ACTIVATIONS, f"Activation peak ({moment})", _kind_of(worker, moment, peak), peak
    )
    yield Term(TermName.COMPILING, "Taken while compiling", "assumed", compiling_excess(worker))
    graphs = graph_memory(worker)
    late, late_label = graphs, "CUDA graphs"
    if charges_graphs(worker):
        yield Term(TermName.GRAPHS, "CUDA graphs", "fitted", graph_estimate(worker))
        late = graphs_beyond_estimate(worker)
        late_label = "CUDA graphs beyond vLLM's estimate"
    yield Term(TermName.LATE_GRAPHS, late_label, "fitted", late, "outside")
    attention = exactly(buffers.attention_workspace(worker))
    yield Term(TermName.ATTENTION_WORKSPACE, "Attention workspace", "derived", attention, "outside")
    excess = largest(NOTHING, warm_up_peak(worker).amount - peak.bytes)
    excess += sampler.stranded_logits(worker) + sampler.late_scratch(worker)
    yield Term(TermName.WARM_UP, "Warm-up steps", "derived", excess, "outside")


def _measured_terms(worker: Worker) -> Iterator[Term]:
    """From 0.34 it is sized after real steps and capture (v1/worker/extensible_kv_cache.py)."""
    (moment, peak), allocated = warmed_up_peaks(worker)
    yield Term(
        TermName.ACTIVATIONS, f"Activation peak ({moment})", _kind_of(worker, moment, peak), peak
    )
    yield Term(TermName.GRAPHS, "CUDA graphs", "fitted", graph_memory(worker))
    attention = exactly(buffers.attention_workspace(worker))
    yield Term(TermName.ATTENTION_WORKSPACE, "Attention workspace", "derived", attention)
    late = exactly(sampler.late_scratch(worker))
    yield Term(TermName.SAMPLER_SCRATCH, "Top-p scratch", "derived", late)
    granules = len(worker.layers) * _DRIVER_PAGE
    yield Term(TermName.GRANULES, "Rounding to the driver's pages", "derived", up_to(granules))
    yield Term(TermName.STRANDED, "Stranded MoE scratch", "derived", stranded_scratch(worker))
    margin = largest(exactly(_LEAST_MARGIN), allocated * _MARGIN_SHARE)
    yield Term(
        TermName.MARGIN, "vLLM's margin", _kind_of(worker, moment, margin), margin, "outside"
    )


def _kind_of(worker: Worker, moment: str, peak: Amount) -> Kind:
    """A step's range comes from a fitted factor, or from a kernel whose scratch is a guess."""
    if peak.low == peak.high or moment in ("logits", "many short prompts"):
        return "derived"
    return "assumed" if any(has_assumed_scratch(worker, s) for s in worker.shards) else "fitted"


def _fitted_terms(worker: Worker) -> Iterator[Term]:
    runtime = {
        "peak": worker.fitted.runtime_peak_bytes,
        "consumed": worker.fitted.runtime_consumed_bytes,
        "after_warm_up": worker.fitted.runtime_after_warm_up_bytes,
    }[worker.settings.sizing].times()
    yield Term(TermName.RUNTIME, "Libraries and allocator", "fitted", runtime)
    yield Term(TermName.COLLECTIVES, "NCCL's buffers", "fitted", communication.nccl_buffers(worker))
    fused = communication.fused_all_reduce(worker)
    yield Term(TermName.ALL_REDUCE, "All-reduce workspace", "derived", fused)
    exchange = exactly(communication.sparse_query_exchange(worker))
    yield Term(TermName.QUERY_EXCHANGE, "Sparse attention's exchange", "derived", exchange)
    if worker.deployment.gpu.shares_host_memory:  # vLLM counts what its own processes take
        growth = worker.fitted.host_growth_bytes.times()
        yield Term(TermName.HOST_GROWTH, "Host memory taken while starting", "fitted", growth)
    yield Term(TermName.CONTEXT, "CUDA context", "fitted", communication.context(worker), "outside")
    others = exactly(worker.deployment.gpu.used_bytes)
    yield Term(TermName.OTHER_PROCESSES, "Other processes", "exact", others, "outside")
