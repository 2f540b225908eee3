"""The tensors that one block holds at its fullest moment, by name, in channels for each token.

A channel is one element of the model's dtype. Each list was read from the block's `forward` in
model_executor/layers/, and from allocator traces of vLLM 0.22 to 0.35 on an H100 and H200.
"""

from moemem.engines.vllm.memory.worker import Worker
from moemem.model.blocks.attention import Attention
from moemem.model.blocks.base import Block, Listed, Norms, no_rule_for
from moemem.model.blocks.compressed import CompressedAttention
from moemem.model.blocks.feed_forward import Experts, Mlp, Router
from moemem.model.blocks.latent import Indexer, LatentAttention
from moemem.model.blocks.recurrent import (
    DeltaAttention,
    GatedDeltaNet,
    Mamba1,
    Mamba2,
    ShortConvolution,
)
from moemem.model.tensors import Role
from moemem.units import round_up

Channels = dict[str, int]
_FLASH_MLA_HEADS = 64  # its kernel takes this many heads, or twice as many


def stream_states(worker: Worker) -> dict[str, int]:
    """The tensors as wide as the model that are alive around any block, and how many of each."""
    streams = worker.model.residual_streams
    # vLLM's own kernels mix several streams into one for a block, and back in place.
    around = streams if worker.settings.compiled else 1
    states = {"residual": streams, "the block's input": around, "the block's output": around}
    if worker.drafts:  # these wait while the draft runs
        taps = worker.draft.taps if worker.draft else 1
        states |= {"the model's output": 1, "the draft's embedding": 1, "tapped states": taps}
    return states


def beside_experts(worker: Worker) -> Channels:
    """What else is alive while the routed experts run."""
    hidden, live = worker.model.hidden_size, {}
    if any(block.role is Role.SHARED_EXPERTS for block in worker.blocks(Mlp)):
        live["the shared experts' output"] = hidden
    if not worker.settings.compiled:
        return live
    # A compiled piece spans from one attention to the next, and its caller holds its inputs.
    for plain in worker.blocks(Attention):
        live["attention's output"] = plain.heads // worker.tp * plain.head_dim
    for block in worker.blocks(LatentAttention):
        live["attention's output"] = block.heads // worker.tp * block.value_dim
        live |= _each(hidden, "the piece's residual", "the next piece's")
    return live


def block_channels(worker: Worker, block: Block) -> Channels:
    """In the profile run, which skips the kernels of attention and of recurrent layers."""
    match block:
        case Attention():
            return _attention(worker, block)
        case LatentAttention():
            return _latent_attention(block, worker.tp) | _indexer(block.indexer)
        case CompressedAttention():
            return _compressed_attention(worker, block)
        case Mlp():
            width = block.width // worker.tp
            return {"gate": width if block.gated else 0, "up": width, "activation": width}
        case Mamba1():
            inner = block.inner // worker.tp
            return _each(inner, "x", "gate", "contiguous x", "convolved x", "time step", "output")
        case Mamba2():
            return _mamba2(block, worker.tp)
        case GatedDeltaNet():
            return _gated_delta_net(worker, block)
        case DeltaAttention():
            inner = block.heads * block.head_dim // worker.tp
            return _each(inner, "query", "key", "value", "decay", "gate", "output", "its norm")
        case ShortConvolution():
            width = worker.model.hidden_size // worker.tp
            return _each(width, "B", "C", "x", "B times x", "gated output")
        case Experts() | Router() | Norms() | Listed():
            return {}  # `workspace` sizes the experts, and the others hold next to nothing
    raise no_rule_for(block, "activations")


def kernel_channels(worker: Worker, block: Block) -> Channels:
    """What a real step adds: MLA changes its vectors' form, and a recurrent layer scans chunks."""
    match block:
        case Mamba2():
            inner = block.heads * block.head_dim // worker.tp
            return {"convolved x": inner, "each chunk's state": inner // 2}
        case GatedDeltaNet():
            return _delta_rule(block.value_heads * block.value_dim // worker.tp)
        case DeltaAttention():
            return _delta_rule(block.heads * block.head_dim // worker.tp)
        case LatentAttention():
            return _latent_kernel(block, worker.tp)
        case Attention() | CompressedAttention() | Mamba1() | ShortConvolution():
            return {}
        case Mlp() | Experts() | Router() | Norms() | Listed():
            return {}
    raise no_rule_for(block, "activations")


def _each(channels: int, *names: str) -> Channels:
    return dict.fromkeys(names, channels)


def _in_float32(channels: int) -> int:
    return 2 * channels


def _in_fp8(channels: int) -> int:
    return channels // 2


def _attention(worker: Worker, block: Attention) -> Channels:
    queries = block.heads // worker.tp * block.head_dim
    keys = max(1, block.kv_heads // worker.tp) * block.head_dim
    live = {"query": queries, "key": keys, "value": keys}
    if block.output_gate == "channel":
        live |= {"output gate": queries, "gated output": queries}
    if worker.settings.compiled:  # each compiled piece also keeps the attention before it
        return live | _each(queries, "output", "earlier query", "earlier output")
    if block.qk_norm == "split":  # its norm across ranks runs in float32, before there is an output
        return live | _each(_in_float32(queries), "widened query", "its norm", "its scaled norm")
    live["output"] = queries
    if block.qk_norm:
        live |= {"normalized query": queries, "normalized key": keys}
    if any(shard.scheme for shard in worker.shards):
        live["quantized output"] = _in_fp8(queries)
    return live


def _latent_attention(block: LatentAttention, tp: int) -> Channels:
    heads = block.heads // tp
    return {
        "query latent": block.query_rank or 0,
        "KV latent": block.kv_rank,
        "query": heads * (block.nope_dim + block.rope_dim),
        "output": heads * block.value_dim,
    }


def _latent_kernel(block: LatentAttention, tp: int) -> Channels:
    heads = block.heads // tp
    if block.sparse:  # it attends in the latent space
        query, output = block.kv_rank + block.rope_dim, block.kv_rank
        return {"absorbed query": heads * query, "latent output": heads * output}
    return {
        "decompressed key and value": heads * (block.nope_dim + block.value_dim),
        "joined key": heads * (block.nope_dim + block.rope_dim),
    }


def _compressed_attention(worker: Worker, block: CompressedAttention) -> Channels:
    heads = block.heads // worker.tp
    padded = round_up(heads, _FLASH_MLA_HEADS) * block.head_dim
    live = _each(padded, "padded query", "padded output")
    if worker.settings.compiled:
        return live | {"query": heads * block.head_dim} | _indexer(block.indexer)
    if block.indexer:  # a compressor gives values and scores, for two overlapping windows
        live["index query"] = _in_fp8(block.indexer.heads * block.indexer.head_dim)
        live["what is to be compressed"] = _in_float32(4 * block.head_dim)
    return live


def _indexer(indexer: Indexer | None) -> Channels:
    """An indexer is whole on every rank."""
    names = "index query", "rotated index query", "its parts and its FP8 copy"
    return _each(indexer.heads * indexer.head_dim, *names) if indexer else {}


def _mamba2(block: Mamba2, tp: int) -> Channels:
    inner = block.heads * block.head_dim // tp
    live = {"gate": inner, "x": inner, "output": inner}
    if block.groups > 1:  # the fused norm takes one group only, so torch's runs, in float32
        return live | _each(_in_float32(inner), "gated output", "normalized output")
    return live | {"contiguous gate": inner, "normalized output": inner}


def _gated_delta_net(worker: Worker, block: GatedDeltaNet) -> Channels:
    keys = block.key_heads * block.key_dim // worker.tp
    values = block.value_heads * block.value_dim // worker.tp
    query_key_value = keys + keys + values
    live = {"projected query, key and value": query_key_value}
    if worker.model.architecture in worker.rules.interleaved_delta_nets:
        live |= _each(query_key_value, "reordered by head", "joined for the convolution")
    return live | _each(values, "output gate", "contiguous gate", "output", "normalized output")


def _delta_rule(values: int) -> Channels:
    """The tensors of `chunk_gated_delta_rule_fwd`, for heads of 128 and chunks of 64 tokens."""
    names = "convolved query and key", "convolved value", "A", "w", "u", "new value", "o"
    return _each(values, *names) | {"each chunk's state": 2 * values}
