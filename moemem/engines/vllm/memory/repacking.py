"""What torch's allocator still counts as weights, once they were converted for their kernels."""

from moemem.budget.terms import Amount
from moemem.engines.vllm.memory.worker import Worker
from moemem.units import HALF, MIB, round_up
from moemem.weights.rank import Part

# A freed block this large is not split, and goes whole to a tensor that is smaller by less than
# this (`max_split_size_mb` in v1/worker/gpu_worker.py, and c10/cuda/CUDACachingAllocator.cpp).
_UNSPLIT_BYTES = 20 * MIB
_SEGMENT_MULTIPLE = 2 * MIB


def repacking_residue(worker: Worker) -> Amount:
    parts = [part for part in worker.weights.parts if part.transient_bytes]
    residue = worker.fitted.repacked_layer_bytes.times(sum(len(part.indices) for part in parts))
    is_online = worker.deployment.options.quantization and not worker.model.quantization
    if not (is_online and worker.rules.loads_without_splitting):
        return residue
    unsplit = sum(len(part.indices) * _unsplit_bytes(part) for part in parts)
    return residue + Amount(unsplit, 0, unsplit)


def _unsplit_bytes(part: Part) -> int:
    """Online quantization frees each matrix's 16 bits, whose block another's FP8 copy may get."""
    waiting = sorted(held.nbytes for held in part.tensors if held.dtype == "float8_e4m3fn")
    blocks = [round_up(size * HALF, _SEGMENT_MULTIPLE) for size in waiting]
    wasted = 0
    for block in blocks:
        takers = (size for size in waiting if 0 <= block - size < _UNSPLIT_BYTES <= size)
        if size := next(takers, 0):
            waiting.remove(size)
            wasted += block - size
    return wasted
