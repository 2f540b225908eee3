"""A step of many short prompts, for each of which a recurrent layer's scan holds whole states.

The V2 runner's warm-up runs one, with as many prompts as the cache has blocks for
(v1/worker/gpu/warmup.py, 0.35). The profile run skips the scan.
"""

from moemem.budget.entries import state_elements
from moemem.budget.terms import NOTHING, Amount
from moemem.engines.vllm.memory.entries import state_element_bytes
from moemem.engines.vllm.memory.worker import Worker
from moemem.model.blocks.recurrent import DeltaAttention, GatedDeltaNet, Mamba2
from moemem.units import FLOAT32

# From 0.34 the warm-up leaves a tenth of the free memory, and a margin of three quarters of that
# (`committable_blocks` in v1/worker/extensible_kv_cache.py, 0.35).
_COMMITTABLE_SHARE = 1 - 0.1 * (1 + 3 / 4)


def short_prompts_peak(worker: Worker) -> Amount:
    """The low end is for a kernel that updates the cache in place."""
    each = _scanned_bytes(worker)
    if not (each and worker.settings.v2_runner):
        return NOTHING
    size = _prompts(worker) * each
    return Amount(size, 0, size)


def _scanned_bytes(worker: Worker) -> int:
    """One prompt's state, in float32 and in the cache's dtype (mamba/ops/ssd_combined.py)."""
    sizes = [0]
    for block in worker.distinct_blocks:
        if isinstance(block, Mamba2 | GatedDeltaNet | DeltaAttention):
            _, state, dtype = state_elements(block, worker.model.hidden_size, worker.tp)
            cached = state_element_bytes(dtype, worker.deployment, worker.settings)
            sizes.append(state // worker.tp * (FLOAT32 + cached))
    return max(sizes)


def _prompts(worker: Worker) -> int:
    """The cache depends on this peak, so all that the weights leave stands in for it."""
    settings, memory = worker.settings, worker.deployment.gpu.memory_bytes
    cache = memory * settings.gpu_memory_utilization - worker.weights.resident_bytes
    if fixed := worker.deployment.options.kv_cache_memory_bytes:
        cache = fixed
    elif settings.sizing == "after_warm_up":
        cache = min(cache, (memory - worker.weights.resident_bytes) * _COMMITTABLE_SHARE)
    prompt_tokens = settings.num_speculative_tokens + 2  # one more than a decode has
    limits = settings.max_num_seqs, worker.batch // prompt_tokens
    return min(*limits, max(1, int(cache // worker.short_request_bytes)))
