"""The memory alive at the worst moment of a forward pass."""

from collections.abc import Iterable, Iterator

from moemem.budget.terms import NOTHING, Amount, exactly, largest
from moemem.engines.vllm.all2all import ONE_SIDED
from moemem.engines.vllm.architectures import Trait, traits_of
from moemem.engines.vllm.memory.live_tensors import (
    beside_experts,
    block_channels,
    kernel_channels,
    stream_states,
)
from moemem.engines.vllm.memory.worker import Worker, distinct_blocks
from moemem.engines.vllm.memory.workspace import expert_workspace, has_assumed_scratch
from moemem.hardware import SM90, SM100
from moemem.model.blocks.attention import Attention
from moemem.model.blocks.base import Block
from moemem.model.blocks.compressed import CompressedAttention
from moemem.model.blocks.feed_forward import Experts
from moemem.model.blocks.latent import Indexer, LatentAttention
from moemem.units import FLOAT32, MIB, ceil_div
from moemem.weights.experts import ExpertShard

# `determine_chunked_prefill_workspace_size` in layers/attention/mla_attention.py, 0.35.
_CHUNK_REQUESTS, _CHUNK_BLOCKS_PER_SEQUENCE, _LARGEST_CHUNK = 8, 4, 2**16
_DECODE_LOGITS_MIB = 2048  # VLLM_SPARSE_INDEXER_MAX_DECODE_LOGITS_MB, 0.35


def step_peak(worker: Worker, tokens: int) -> Amount:
    """In a real step, where attention runs and the recurrent layers scan their input."""
    return _peak(worker, tokens, _widest_in_a_step(worker))


def step_reservation(worker: Worker, step: Amount, beside: int) -> Amount:
    """What torch's allocator takes from the driver for a full `step`, with `beside` bytes more.

    Most tensors reuse one another's blocks. A library's scratch fits in none of them, so it comes
    on top, and so do the replicas' gathered tokens, which are alive with it.
    """
    tokens, scale = worker.batch, worker.fitted.reservation_scale
    blocks = _alive(worker, tokens, _widest_in_a_step(worker)) + beside
    if (scratch := library_scratch(worker, tokens)).bytes > blocks.bytes:
        return scratch + _gathered(worker, tokens) + scale.times(blocks.bytes)
    reserved = scale.times(step.bytes + beside)
    return Amount(reserved.bytes, reserved.low, max(reserved.high, step.high + beside))


def library_scratch(worker: Worker, tokens: int) -> Amount:
    sizes = (
        _kernel_bytes(worker, shard, expert_workspace(worker, shard, tokens).library_bytes)
        for shard in worker.shards
    )
    return largest(NOTHING, *sizes)


def profile_peak(worker: Worker) -> Amount:
    """vLLM's profile run skips attention, and allocates its largest temporaries in its place."""
    widest = max(_channels(worker, block) for block in _blocks_beside_workspace(worker))
    stand_ins = (
        _alive(worker, worker.batch, _channels(worker, block)) + size
        for block, size in _attention_stand_ins(worker)
    )
    return largest(_peak(worker, worker.batch, widest), *stand_ins)


def indexers(
    worker: Worker,
) -> Iterator[tuple[Attention | LatentAttention | CompressedAttention, Indexer, int]]:
    """Each block with a sparse-attention indexer, and the keys that it caches for one request."""
    for block in worker.distinct_blocks:
        if isinstance(block, Attention | LatentAttention | CompressedAttention) and block.indexer:
            ratio = block.ratio if isinstance(block, CompressedAttention) else block.indexer.pool
            yield block, block.indexer, worker.settings.max_model_len // max(1, ratio)


def context_chunk(worker: Worker) -> int:
    """The cached tokens that MLA decompresses at once."""
    requests = _CHUNK_REQUESTS * worker.settings.max_model_len
    one_block_each = worker.settings.max_num_seqs * worker.block_size
    chunk = min(max(requests, _CHUNK_BLOCKS_PER_SEQUENCE * one_block_each), _LARGEST_CHUNK)
    return max(chunk, one_block_each) if worker.rules.mla_chunk_covers_sequences else chunk


def decompressed_chunk(worker: Worker, block: LatentAttention) -> int:
    width = block.heads // worker.tp * (block.nope_dim + block.value_dim)
    return context_chunk(worker) * width * worker.element_bytes


def profiles_context_chunk(worker: Worker) -> bool:
    return Trait.PROFILES_NO_CONTEXT_CHUNK not in traits_of(worker.model, worker.deployment.release)


def long_context_peak(worker: Worker) -> Amount:
    """From 0.34, the warm-up runs a real chunk of context. Hopper takes that step as a decode."""
    sizes = [NOTHING]
    for block in worker.blocks(LatentAttention) if worker.generation != SM90 else ():
        decompressed, joined_key = block.nope_dim + block.value_dim, block.nope_dim + block.rope_dim
        width = 0 if block.sparse else block.heads // worker.tp * (decompressed + joined_key)
        sizes.append(exactly(context_chunk(worker) * width * worker.element_bytes))
    return largest(*sizes)


def _channels(worker: Worker, block: Block) -> int:
    return sum(block_channels(worker, block).values())


def _widest_in_a_step(worker: Worker) -> int:
    return max(
        _channels(worker, block) + sum(kernel_channels(worker, block).values())
        for block in worker.distinct_blocks
    )


def _peak(worker: Worker, tokens: int, channels: int) -> Amount:
    around = _alive(worker, tokens, sum(beside_experts(worker).values()))
    experts = (around + _expert_peak(worker, shard, tokens) for shard in worker.shards)
    return largest(_alive(worker, tokens, channels), *experts)


def _alive(worker: Worker, tokens: int, channels: int) -> Amount:
    """A block's own channels, beside the hidden states around it."""
    stream = sum(stream_states(worker).values()) * worker.hidden_bytes
    scale = worker.fitted.compiled_scale if worker.settings.compiled else worker.fitted.eager_scale
    return scale.times(tokens * (stream + channels * worker.element_bytes))


def _expert_peak(worker: Worker, shard: ExpertShard, tokens: int) -> Amount:
    workspace = expert_workspace(worker, shard, tokens)
    passing = workspace.transient_bytes
    if not worker.rules.keeps_moe_workspace:
        passing += workspace.lasting_bytes
    return _kernel_bytes(worker, shard, passing) + _gathered(worker, tokens)


def _kernel_bytes(worker: Worker, shard: ExpertShard, size: int) -> Amount:
    """A guess is taken to be right within half either way."""
    doubt = size // 2 if has_assumed_scratch(worker, shard) else 0
    return Amount(size, size - doubt, size + doubt)


def _gathered(worker: Worker, tokens: int) -> int:
    """Every replica's tokens. One-sided buffers hold those themselves."""
    replicas = worker.deployment.layout.dp
    gathers = replicas > 1 and worker.settings.all2all_backend != ONE_SIDED
    return tokens * replicas * worker.hidden_bytes if gathers else 0


def _blocks_beside_workspace(worker: Worker) -> Iterable[Block]:
    """Leading dense layers have run before the first MoE layer allocates its workspace."""
    routed = (i for i, layer in enumerate(worker.layers) if Experts in map(type, layer))
    return distinct_blocks(worker.layers[next(routed, 0) :])


def _attention_stand_ins(worker: Worker) -> Iterator[tuple[Block, Amount]]:
    for latent in worker.blocks(LatentAttention) if profiles_context_chunk(worker) else ():
        yield latent, exactly(decompressed_chunk(worker, latent))
    for block, _, keys in indexers(worker):
        yield block, _index_logits(worker, keys)


def _index_logits(worker: Worker, keys: int) -> Amount:
    """A prefill's scores are cut to a budget. Those of decodes are cut only on SM100."""
    deployment, rules = worker.deployment, worker.rules
    prefill = (
        deployment.variable("VLLM_SPARSE_INDEXER_MAX_LOGITS_MB", rules.indexer_logits_mib) * MIB
    )
    shards = deployment.options.decode_context_parallel_size
    if rules.indexer_splits_context:
        keys = ceil_div(keys, shards)
    decode = worker.settings.decode_tokens * keys * FLOAT32 if rules.indexer_profiles_decode else 0
    budget = deployment.variable("VLLM_SPARSE_INDEXER_MAX_DECODE_LOGITS_MB", _DECODE_LOGITS_MIB)
    if budget and worker.generation == SM100 and shards == 1:
        decode = min(decode, budget * MIB)
    return exactly(max(prefill, decode))
