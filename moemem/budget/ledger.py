"""One GPU's budget, as vLLM's worker adds it up (v1/worker/gpu_worker.py)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from moemem.budget import buffers, communication, sampler
from moemem.budget.activations import profile_peak
from moemem.budget.encoder import encoder_cache, encoder_peak
from moemem.budget.graphs import estimates_graphs, graph_memory
from moemem.budget.terms import NOTHING, Amount, Term, exactly, largest, smallest, total, up_to
from moemem.budget.unsized import unsized_terms
from moemem.budget.worker import Worker
from moemem.units import GIB, MIB


@dataclass(frozen=True)
class Ledger:
    worker: Worker
    terms: tuple[Term, ...]

    def amount(self, *names: str) -> Amount:
        return total(term.amount for term in self.terms if term.name in names)

    @property
    def requested(self) -> int:
        memory = self.worker.deployment.gpu.memory_bytes
        return math.ceil(memory * self.worker.settings.utilization)

    @cached_property
    def free_at_start(self) -> Amount:
        return exactly(self.worker.deployment.gpu.memory_bytes) - self.amount("context")

    @cached_property
    def limit(self) -> Amount:
        """What the charged terms and the KV cache share."""
        if self.worker.settings.sizing != "after_warm_up":
            return exactly(self.requested)
        return smallest(exactly(self.requested), self.free_at_start - self.amount("margin"))

    @cached_property
    def room(self) -> Amount:
        """What is left for KV and state."""
        return self.limit - total(term.amount for term in self.terms if term.charged)

    @property
    def load_peak(self) -> Amount:
        worker = self.worker
        extra = worker.weights.load_peak_bytes - worker.weights.resident_bytes
        extra += worker.draft.loading_bytes(worker.tp) if worker.draft else 0
        offloaded = -self.amount("unsized").low
        # Whether the old and the new copy of a layer overlap in full depends on the kernel.
        return self.amount("weights", "draft") + Amount(extra, extra // 2 - offloaded, extra)

    def spare_beside(self, fixed_kv_bytes: int | None) -> Amount:
        """Free memory at the worst moment of warm-up, when the KV cache is already there."""
        memory = exactly(self.worker.deployment.gpu.memory_bytes)
        if fixed_kv_bytes is not None:
            return memory - total(term.amount for term in self.terms) - fixed_kv_bytes
        if self.worker.settings.sizing == "after_warm_up":
            return self.amount("margin")
        return memory - self.requested - total(t.amount for t in self.terms if not t.charged)


def make_ledger(worker: Worker) -> Ledger:
    late = _measured_terms if worker.settings.sizing == "after_warm_up" else _profiled_terms
    terms = (*_held_terms(worker), *late(worker), *_fitted_terms(worker), *unsized_terms(worker))
    return Ledger(worker, tuple(term for term in terms if term.amount != NOTHING))


def _held_terms(worker: Worker) -> Iterator[Term]:
    yield Term("weights", "Weights", "exact", exactly(worker.weights.resident_bytes))
    if draft := worker.draft:
        yield Term("draft", "Draft weights", "derived", draft.weights(worker.tp))
    workspace = exactly(buffers.shared_workspace(worker))
    yield Term("moe_workspace", "MoE workspace", "derived", workspace)
    transfer = exactly(buffers.expert_transfer_buffer(worker))
    yield Term("eplb", "EPLB transfer buffer", "derived", transfer)
    yield Term("all_to_all", "All-to-all buffers", "derived", communication.all_to_all(worker))
    yield Term("encoder_cache", "Encoder cache", "derived", encoder_cache(worker))
    yield Term(
        "sampler_scratch", "Top-p scratch", "derived", exactly(sampler.top_p_scratch(worker))
    )
    # These predate the profile run, so a release that charges only torch's peak misses them.
    runner, seen = exactly(buffers.runner_buffers(worker)), worker.settings.sizing != "peak"
    yield Term("runner_buffers", "Input and sampler buffers", "derived", runner, seen)


def transient_peak(worker: Worker) -> tuple[str, Amount]:
    """The largest moment of the profile run, and what it is."""
    moments = {
        "forward pass": profile_peak(worker),
        "logits": sampler.sampler_peak(worker),
        "encoder": encoder_peak(worker),
    }
    return max(moments, key=lambda name: moments[name].bytes), largest(*moments.values())


def _profiled_terms(worker: Worker) -> Iterator[Term]:
    """To 0.33 the cache is sized from a dummy run, and what comes later must fit outside it."""
    moment, peak = transient_peak(worker)
    yield Term("activations", f"Activation peak ({moment})", "derived", peak)
    graphs = graph_memory(worker)
    if estimates_graphs(worker):
        share = worker.fitted["graph_estimate_share"]
        yield Term("graphs", "CUDA graphs", "fitted", graphs * share.value)
        graphs = exactly(graphs.bytes) - share.times(graphs.bytes)
        yield Term("late_graphs", "CUDA graphs beyond vLLM's estimate", "fitted", graphs, False)
    else:
        yield Term("late_graphs", "CUDA graphs", "fitted", graphs, False)
    attention = exactly(buffers.attention_workspace(worker))
    yield Term("attention_workspace", "Attention workspace", "derived", attention, False)
    yield Term("warm_up", "Sampler warm-up", "derived", sampler.warm_up_excess(worker), False)


def _measured_terms(worker: Worker) -> Iterator[Term]:
    """From 0.34 it is sized after real steps and graph capture (v1/worker/extensible_kv_cache.py)."""
    moment, peak = transient_peak(worker)
    peak = largest(peak, exactly(sampler.prompt_logprob_peak(worker)))
    growth = worker.fitted["reservation_growth"]
    kept = Amount(int(peak.bytes * growth.value), peak.low, int(peak.high * growth.high))
    yield Term("activations", f"Activation peak ({moment})", "derived", kept)
    yield Term("graphs", "CUDA graphs", "fitted", graph_memory(worker))
    attention = exactly(buffers.attention_workspace(worker))
    yield Term("attention_workspace", "Attention workspace", "derived", attention)
    granules = len(worker.layers) * 2 * MIB
    yield Term("granules", "Rounding to the driver's pages", "derived", up_to(granules))
    yield Term("margin", "vLLM's margin", "derived", largest(exactly(GIB), peak * 0.75), False)


def _fitted_terms(worker: Worker) -> Iterator[Term]:
    runtime = worker.fitted[f"runtime_{worker.settings.sizing}_bytes"].times()
    yield Term("runtime", "Libraries and allocator", "fitted", runtime)
    yield Term("collectives", "Communication buffers", "fitted", communication.collectives(worker))
    if worker.generation != 9 or worker.deployment.layout.gpus > 1:
        memory = worker.deployment.gpu.memory_bytes
        allowance = up_to(worker.fitted["unmeasured_share"].times(memory).high)
        yield Term("unmeasured", "Allowance for an unmeasured set-up", "fitted", allowance)
    yield Term("context", "CUDA context", "fitted", communication.context(worker), False)
