"""The tensors alive at the worst moment of a forward pass."""

from moemem.budget.terms import NOTHING, Amount, exactly, largest
from moemem.budget.worker import Worker
from moemem.budget.workspace import LIBRARY_KERNELS, Workspace, batched_workspace, moe_workspace
from moemem.engine.defaults import BATCHED_ALL_TO_ALL, variable
from moemem.model.blocks.attention import Attention
from moemem.model.blocks.base import Block
from moemem.model.blocks.feed_forward import Mlp
from moemem.model.blocks.latent import CompressedAttention, Indexer, LatentAttention
from moemem.model.blocks.recurrent import (
    DeltaAttention,
    GatedDeltaNet,
    Mamba1,
    Mamba2,
    ShortConvolution,
)
from moemem.units import MIB
from moemem.weights.experts import ExpertShard


def forward_peak(worker: Worker, tokens: int) -> Amount:
    scale = worker.fitted["compiled_scale" if worker.settings.compiled else "eager_scale"]
    stream = 3 * worker.model.residual_streams * worker.hidden_bytes * tokens
    widest = max(_channels(worker, block) for block in worker.distinct_blocks)
    peaks = [scale.times(stream + widest * worker.element_bytes * tokens)]
    peaks += [scale.times(stream) + _expert_peak(worker, shard, tokens) for shard in worker.shards]
    return largest(*peaks)


def profile_peak(worker: Worker) -> Amount:
    """vLLM's profile run skips attention, and allocates its largest temporaries in its place."""
    tokens = worker.settings.batch_tokens
    stream = exactly(5 * worker.hidden_bytes * tokens)
    return largest(forward_peak(worker, tokens), stream + _attention_stand_ins(worker))


def expert_workspace(worker: Worker, shard: ExpertShard, tokens: int) -> Workspace:
    """Under data parallelism, the experts may get every replica's tokens."""
    layout = worker.deployment.layout
    if worker.settings.all_to_all in BATCHED_ALL_TO_ALL:
        return batched_workspace(shard, min(tokens, worker.dispatched_tokens) * layout.ep)
    tokens *= layout.dp
    if worker.rules["moe_chunk"]:
        chunk = variable(worker.deployment, "VLLM_FUSED_MOE_CHUNK_SIZE", worker.rules["moe_chunk"])
        tokens = min(tokens, chunk)
    return moe_workspace(shard, tokens, worker.deployment.release)


def indexers(worker: Worker) -> list[Indexer]:
    blocks = [*worker.blocks(LatentAttention), *worker.blocks(CompressedAttention)]
    return [block.indexer for block in blocks if block.indexer]


def context_chunk(worker: Worker) -> int:
    """The cached tokens that MLA decompresses at once (layers/attention/mla_attention.py)."""
    settings = worker.settings
    return min(max(8 * settings.length, 4 * settings.sequences * worker.rules["block_size"]), 2**16)


def _expert_peak(worker: Worker, shard: ExpertShard, tokens: int) -> Amount:
    transient = expert_workspace(worker, shard, tokens).transient_bytes
    replicas = worker.deployment.layout.dp
    gathered = tokens * replicas * worker.hidden_bytes if replicas > 1 else 0
    if shard.kernel in LIBRARY_KERNELS:
        return Amount(transient, transient // 2, transient * 3 // 2) + gathered
    return exactly(transient + gathered)


def _attention_stand_ins(worker: Worker) -> Amount:
    widths = [b.heads * (b.nope_dim + b.value_dim) for b in worker.blocks(LatentAttention)]
    expanded = context_chunk(worker) * max(widths, default=0) // worker.tp * worker.element_bytes
    name = "VLLM_SPARSE_INDEXER_MAX_LOGITS_MB"
    logits = variable(worker.deployment, name, worker.rules["indexer_logits_mib"]) * MIB
    return largest(exactly(expanded), exactly(logits) if indexers(worker) else NOTHING)


def _channels(worker: Worker, block: Block) -> int:
    """What a block holds for each token, beside the residual stream."""
    tp = worker.tp
    match block:
        case Attention():
            queries = block.heads * block.head_dim // tp
            keys = max(1, block.kv_heads // tp) * (block.head_dim + block.value_dim)
            return queries * (2 + bool(block.qk_norm) + 2 * (block.output_gate == "channel")) + keys
        case LatentAttention():
            return block.heads * (block.nope_dim + block.rope_dim + block.value_dim) // tp
        case CompressedAttention():
            return 3 * block.heads * block.head_dim // tp
        case Mlp():
            return block.width * (3 if block.gated else 2) // tp
        case Mamba1():
            return 4 * block.inner // tp
        case Mamba2():
            return 4 * block.heads * block.head_dim // tp
        case GatedDeltaNet():
            return 4 * (block.key_heads * block.key_dim + block.value_heads * block.value_dim) // tp
        case DeltaAttention():
            return 8 * block.heads * block.head_dim // tp
        case ShortConvolution():
            return 4 * worker.model.hidden_size // tp
    return 0
