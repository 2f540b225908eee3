"""The buffers through which tokens reach experts on other ranks.

They were read from distributed/device_communicators/all2all.py of 0.22 and 0.35, DeepEP's
csrc/legacy/config.hpp and FlashInfer 0.7.6. None was measured, since that takes several GPUs.
"""

from moemem.budget.terms import NOTHING, Amount, exactly
from moemem.engines.vllm.all2all import ALL_GATHER, BATCHED_ALL_TO_ALL, ONE_SIDED
from moemem.engines.vllm.memory.worker import Worker
from moemem.results.words import Kind
from moemem.units import FLOAT32, FP8, HALF, INT32, MIB, round_up
from moemem.weights.experts import ExpertShard

_DEEPEP_BUFFER_MIB = 1024  # the default of VLLM_DEEPEP_BUFFER_SIZE_MB
_DEEPEP_WORKSPACE = 32 * MIB
_NVSHMEM_GRANULE = 512 * MIB
_SLABS = 4  # one to send and one to receive, in each of two phases
_SCALE_GROUP = 128


def all_to_all(worker: Worker) -> tuple[Kind, Amount]:
    backend, layout = worker.settings.all2all_backend, worker.deployment.layout
    if not (worker.shards and worker.has_peers) or backend in (None, ALL_GATHER, "naive"):
        return "derived", NOTHING
    layer = max(worker.shards, key=lambda shard: shard.hidden)
    nvlink = worker.deployment.variable("VLLM_DEEPEP_BUFFER_SIZE_MB", _DEEPEP_BUFFER_MIB) * MIB
    peers_tokens = layout.ep * worker.batch
    if backend == "deepep_high_throughput":
        between_nodes = nvlink if layout.gpus > worker.deployment.gpu.node_gpus else 0
        return "derived", exactly(nvlink + between_nodes + _DEEPEP_WORKSPACE)
    if backend == "deepep_low_latency":
        slabs = round_up(_slabs(worker, layer, layer.total_count), _NVSHMEM_GRANULE)
        return "derived", exactly(slabs + nvlink + _DEEPEP_WORKSPACE)
    if backend == "nixl_ep":
        most = worker.rules.nixl_ep_ranks  # it makes room for ranks that may join later
        ranks = worker.deployment.variable("VLLM_NIXL_EP_MAX_NUM_RANKS", most) or layout.ep
        return "derived", exactly(_slabs(worker, layer, ranks * layer.count))
    if backend == ONE_SIDED:
        return "derived", exactly(peers_tokens * _one_sided_token_bytes(layer))
    # The others are taken to be like the nearest of those, within half either way.
    if backend in BATCHED_ALL_TO_ALL:
        size = _slabs(worker, layer, layer.total_count)
    else:
        size = peers_tokens * layer.hidden * HALF
    return "assumed", Amount(size, size // 2, size + size // 2)


def _slabs(worker: Worker, layer: ExpertShard, experts: int) -> int:
    message = layer.hidden * HALF + layer.hidden // _SCALE_GROUP * FLOAT32
    return _SLABS * experts * worker.dispatched_tokens * message


def _one_sided_token_bytes(layer: ExpertShard) -> int:
    """A token goes out as its experts take it, with its routes, and comes back in 16 bits."""
    outward, scheme = layer.hidden * HALF, layer.scheme
    if scheme and scheme.element == "nvfp4":
        outward = layer.hidden // 2 + layer.hidden // scheme.block[1] * FP8
    elif scheme and scheme.scales == "block":
        outward = layer.hidden * FP8 + layer.hidden // _SCALE_GROUP * FLOAT32
    return outward + layer.block.top_k * (INT32 + FLOAT32) + layer.hidden * HALF
