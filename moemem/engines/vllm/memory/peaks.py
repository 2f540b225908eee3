"""The largest passing allocation, which vLLM measures and then keeps free."""

from typing import NamedTuple

from moemem.budget.terms import NOTHING, Amount, largest, up_to
from moemem.engines.vllm.memory import sampler
from moemem.engines.vllm.memory.activations import (
    indexers,
    library_scratch,
    long_context_peak,
    profile_peak,
    step_peak,
    step_reservation,
)
from moemem.engines.vllm.memory.buffers import shared_workspace
from moemem.engines.vllm.memory.encoder import encoder_cache, encoder_peak
from moemem.engines.vllm.memory.scans import short_prompts_peak
from moemem.engines.vllm.memory.worker import Worker
from moemem.hardware import SM90, SM100
from moemem.units import KIB, MIB

# For each token. GLM-5.2's identical ranks on two DGX Stations with 0.27.1 differed in proportion
# to the batch, by up to 8 GiB at 32,768 tokens and 32 heads (catid/dgx_station_benchmarks). The
# cause is not known, and an H200 did not repeat it.
_COMPILING_HEAD_BYTES = 8 * KIB
# torch allocates this for its first matrix product, from Hopper on. To 0.26 it is part of the peak.
_CUBLAS_WORKSPACE = 32 * MIB


class Peak(NamedTuple):
    moment: str
    amount: Amount


def profiled_peak(worker: Worker) -> Peak:
    """Over what stays allocated. The encoder runs first, then the model, then the sampler."""
    scratch = sampler.profiled_scratch(worker)
    allocated_later = scratch + shared_workspace(worker) + encoder_cache(worker).bytes
    moment, peak = _largest(
        Peak("logits", sampler.sampler_peak(worker)),
        Peak("forward pass", profile_peak(worker) - scratch),
        Peak("encoder", encoder_peak(worker) - allocated_later),
    )
    counts_cublas = worker.settings.sizing == "peak" and worker.generation >= SM90
    return Peak(moment, peak + _CUBLAS_WORKSPACE if counts_cublas else peak)


def warm_up_peak(worker: Worker) -> Peak:
    """Of the steps that fill every sequence, which run once the cache is there."""
    return _largest(
        Peak("logits", sampler.warm_up_peak(worker)),
        Peak("many short prompts", short_prompts_peak(worker)),
    )


def warmed_up_peaks(worker: Worker) -> tuple[Peak, Amount]:
    """From 0.34 real steps count too.

    vLLM keeps what the allocator reserved for one, and a margin that follows what its tensors took.
    """
    profiled, cache = profiled_peak(worker), encoder_cache(worker)
    real = _largest(warm_up_peak(worker), Peak("a long context", long_context_peak(worker)))
    step = step_peak(worker, worker.batch)
    reserved = step_reservation(worker, step, sampler.prompt_logits(worker))
    moment, kept = _largest(real, Peak("a full step", reserved))
    # The encoder's cache is empty in those steps, so they can use its room.
    beside_cache = _largest(profiled, Peak(moment, kept - cache.low))
    return beside_cache, largest(profiled.amount + cache, real.amount, step)


def stranded_scratch(worker: Worker) -> Amount:
    """A lasting tensor can pin the block that a library's scratch took in a small warm-up step.

    That happened in one of four ranks recorded with FlashInfer's CUTLASS kernel on 0.35.
    """
    return up_to(library_scratch(worker, tokens=1).bytes)


def compiling_excess(worker: Worker) -> Amount:
    """Compiled sparse attention on SM100 peaks higher on some ranks, most with a cold cache."""
    if not (worker.settings.compiled and worker.generation == SM100):
        return NOTHING
    heads = max((block.heads for block, _, _ in indexers(worker)), default=0) // worker.tp
    return up_to(worker.batch * heads * _COMPILING_HEAD_BYTES)


def _largest(*peaks: Peak) -> Peak:
    moment, _ = max(peaks, key=lambda peak: peak.amount.bytes)
    return Peak(moment, largest(*(peak.amount for peak in peaks)))
