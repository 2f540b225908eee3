"""Buffers that a worker keeps for as long as it runs."""

from moemem.budget.terms import NOTHING, Amount
from moemem.engines.vllm.memory.activations import context_chunk, indexers
from moemem.engines.vllm.memory.entries import packs_sparse_latents, token_bytes
from moemem.engines.vllm.memory.sampler import sampler_tables
from moemem.engines.vllm.memory.worker import Worker
from moemem.engines.vllm.memory.workspace import expert_workspace
from moemem.hardware import SM90, SM100
from moemem.model.blocks.attention import Attention
from moemem.model.blocks.compressed import CompressedAttention
from moemem.model.blocks.latent import LatentAttention
from moemem.units import FLOAT32, FP8, HALF, INT32, MIB, ceil_div, round_up
from moemem.weights.tensors import total_bytes

# A sparse prefill gathers the cache of this many full-length requests (config/vllm.py, 0.35).
_SPARSE_PREFILL_REQUESTS, _LONG_CONTEXT = 5, 2**18
_COMPRESSED_PREFILL_REQUESTS = 4  # PREFILL_CHUNK_SIZE in models/deepseek_v4/attention.py, 0.35
# The indexer takes as many keys as fit the bytes of those latents (backends/mla/indexer.py, 0.35).
_INDEX_KEYS_PER_LATENT = 8
_FLASHINFER_VARIABLE, _FLASHINFER_WORKSPACE = "VLLM_FLASHINFER_WORKSPACE_BUFFER_SIZE", 394 * MIB
_MLA_WORKSPACE = 128 * MIB  # backends/mla/cutlass_mla.py and flashinfer_mla.py
_RAGGED_PREFILL_DIMS = 192, 256  # of keys and values, which FlashAttention 4 leaves to TRT-LLM
_CHOICE_TILE = 128


def shared_workspace(worker: Worker) -> int:
    """One buffer grows to the largest request of any layer (v1/worker/workspace.py)."""
    requests = _sparse_prefill_workspaces(worker)
    if worker.rules.keeps_moe_workspace:
        requests += [expert_workspace(worker, s, worker.batch).lasting_bytes for s in worker.shards]
    microbatches = 2 if worker.deployment.options.enable_dbo else 1
    return microbatches * max(requests, default=0)


def _sparse_prefill_workspaces(worker: Worker) -> list[int]:
    length = worker.settings.max_model_len
    is_long = length > _LONG_CONTEXT
    requests = worker.rules.long_sparse_prefill_factor if is_long else _SPARSE_PREFILL_REQUESTS
    requests = worker.deployment.options.sparse_mla_prefill_workspace_factor or requests
    sizes = []
    for _, indexer, keys in indexers(worker):
        key_and_scale = indexer.head_dim * FP8 + FLOAT32
        sizes.append(requests * keys * _INDEX_KEYS_PER_LATENT * key_and_scale)
    for block in worker.blocks(CompressedAttention):
        entries = (length // block.ratio if block.ratio else 0) + block.window + worker.batch
        sizes.append(_COMPRESSED_PREFILL_REQUESTS * entries * block.head_dim * HALF)
    if packs_sparse_latents(worker.deployment, worker.settings):  # they are unpacked to 16 bits
        widths = (b.kv_rank + b.rope_dim for b in worker.blocks(LatentAttention) if b.sparse)
        sizes += [requests * length * width * HALF for width in widths]
    return sizes


def model_buffers(worker: Worker) -> int:
    """What the model's constructor allocates for a whole batch, which is logged as weights."""
    top_k = max((indexer.top_k for _, indexer, _ in indexers(worker)), default=0)
    own = sum(isinstance(b, Attention) and bool(b.indexer) for each in worker.layers for b in each)
    copies = 1 if worker.rules.layers_share_choices else max(1, own)
    per_token = {"the indexer's choices": copies * top_k * INT32}
    keeps_states = worker.drafts or worker.rules.always_keeps_draft_states
    if keeps_states and worker.is_last and any(worker.blocks(CompressedAttention)):
        per_token["states for a draft"] = worker.model.residual_streams * worker.hidden_bytes
    if worker.model.vision and worker.weights.has_vision:
        per_token["DeepStack's inputs"] = worker.model.vision.deepstack_levels * worker.hidden_bytes
    for_batch = worker.batch * sum(per_token.values())
    return for_batch + _cache_addresses(worker) + _latent_workspaces(worker)


def _latent_workspaces(worker: Worker) -> int:
    """On SM100, choosing an MLA back end imports them all, and some allocate as they load."""
    latents = list(worker.blocks(LatentAttention))
    if worker.generation != SM100 or not latents:
        return 0
    size = worker.rules.imported_mla_workspaces * _MLA_WORKSPACE
    is_ragged = any((b.nope_dim, b.value_dim) == _RAGGED_PREFILL_DIMS for b in latents)
    if is_ragged and worker.rules.ragged_prefill_pins_workspace:
        size += worker.deployment.variable(_FLASHINFER_VARIABLE, _FLASHINFER_WORKSPACE)
    return size


def _cache_addresses(worker: Worker) -> int:
    """Each indexer's choices for a decode, as places in the cache (backends/mla/index_group.py)."""
    if not worker.rules.indexers_keep_addresses:
        return 0
    latents = (b for layer in worker.layers for b in layer if isinstance(b, LatentAttention))
    decodes = min(worker.settings.decode_tokens, worker.batch)
    # The code for pooled keys sizes them for a whole batch, in tiles (models/glm5next/).
    return INT32 * sum(
        worker.batch * round_up(indexer.top_k + indexer.pool - 1, _CHOICE_TILE)
        if indexer.pool > 1
        else decodes * indexer.top_k
        for block in latents
        if (indexer := block.indexer)
    )


def runner_buffers(worker: Worker) -> int:
    """What the model runner allocates once: inputs for a whole batch, and the sampler's tables."""
    hidden, per_token = worker.hidden_bytes, {}
    if worker.vision or not worker.settings.v2_runner:
        per_token["input embeddings"] = hidden
    if worker.drafts:
        per_token["the draft's input states"] = hidden
    if worker.drafts and "input embeddings" in per_token:
        per_token["its embeddings"] = hidden
    # The V1 runner makes its table before it knows the cache's blocks.
    rows = 0 if worker.settings.v2_runner else worker.settings.max_num_seqs
    table = rows * _block_table_row(worker, worker.rules.block_size)
    return worker.batch * sum(per_token.values()) + sampler_tables(worker) + table


def stage_inputs(worker: Worker) -> Amount:
    """What a pipeline stage gets from the one before: hidden states, and mostly a residual too."""
    states = worker.batch * worker.model.residual_streams * worker.hidden_bytes
    return Amount(2 * states, states, 2 * states) if worker.rank.pp > 0 else NOTHING


def _block_table_row(worker: Worker, block_size: int) -> int:
    return ceil_div(worker.settings.max_model_len, block_size) * INT32


def attention_workspace(worker: Worker) -> int:
    """Made with the attention metadata, which the profile run does not build."""
    widths = [block.kv_rank + block.rope_dim for block in worker.blocks(LatentAttention)]
    size = worker.networks * context_chunk(worker) * max(widths, default=0) * worker.element_bytes
    settings = worker.settings
    rows = 2 * settings.max_num_seqs if settings.v2_runner else 0  # by request, and in batch order
    if any(indexers(worker)):  # its table has a row for each token
        tokens = {"none": 0, "batch": worker.batch, "decodes": settings.decode_tokens}
        rows += worker.networks * min(tokens[worker.rules.indexer_table_rows], worker.batch)
    size += rows * _block_table_row(worker, worker.block_size)
    return size + (_flashinfer_workspaces(worker) if _uses_flashinfer(worker) else 0)


def _flashinfer_workspaces(worker: Worker) -> int:
    """One grows with a prefill's queries, and on SM100 TRT-LLM's kernels keep a second."""
    least = worker.deployment.variable(_FLASHINFER_VARIABLE, _FLASHINFER_WORKSPACE)
    queries = [block.heads // worker.tp * block.head_dim for block in worker.blocks(Attention)]
    if not queries:
        return least
    prefill = worker.batch * max(queries) * worker.rules.flashinfer_prefill_bytes
    return max(least, prefill) + (least if worker.generation == SM100 else 0)


def connector_buffers(worker: Worker) -> int:
    """A connector is made after the cache is sized, so these must fit beside it."""
    if not worker.settings.connectors:
        return 0
    attention = (
        b for layer in worker.layers for b in layer if isinstance(b, Attention | LatentAttention)
    )
    token = sum(token_bytes(block, worker.deployment, worker.settings) for block in attention)
    return sum(
        each.buffer_bytes + each.buffer_tokens * token for each in worker.settings.connectors
    )


def expert_transfer_buffer(worker: Worker) -> int:
    """EPLB moves experts through a buffer as large as one layer's (distributed/eplb/)."""
    layers = [total_bytes(shard.loaded) for shard in worker.shards]
    return max(layers, default=0) if worker.deployment.options.enable_eplb else 0


def _uses_flashinfer(worker: Worker) -> bool:
    if asked := worker.deployment.options.attention_backend:
        return asked.startswith("flashinfer")
    # Only on Hopper does FlashAttention read a quantized cache.
    quantized = worker.settings.quantizes_kv and any(worker.blocks(Attention))
    return worker.generation == SM100 or (quantized and worker.generation != SM90)
