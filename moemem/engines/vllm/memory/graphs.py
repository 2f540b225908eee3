"""CUDA graphs: how many vLLM captures (config/vllm.py), and the memory that they keep."""

from collections.abc import Sequence
from itertools import chain, takewhile

from moemem.budget.terms import NOTHING, Amount, exactly, independent_total, smallest, up_to
from moemem.engines.vllm.memory.activations import indexers, library_scratch, step_peak
from moemem.engines.vllm.memory.communication import captured_nccl_calls
from moemem.engines.vllm.memory.worker import Worker
from moemem.hardware import SM90, SM100
from moemem.model.blocks.attention import Attention
from moemem.model.blocks.base import Block
from moemem.model.blocks.feed_forward import Mlp
from moemem.model.blocks.latent import LatentAttention
from moemem.model.tensors import Role
from moemem.units import FLOAT32

_FLASH_ATTENTION_SPLITS = 32  # attention_config.flash_attn_max_num_splits_for_cuda_graph
_SECOND_STREAM_TOKENS = 256  # VLLM_SHARED_EXPERTS_STREAM_TOKEN_THRESHOLD, 0.35
# The sizes that are captured by default (`_set_cudagraph_sizes` in config/vllm.py, 0.35).
_SMALL_SIZES = (1, 2, 4, *range(8, 256, 8))
_LARGE_SIZES = range(256, 2**16 + 1, 16)
_LARGEST_GRAPH, _LARGEST_WIDE_GRAPH = 512, 1024


def graph_memory(worker: Worker) -> Amount:
    """The driver's record of each graph, and one pool that holds the largest batch's tensors."""
    piecewise, full = captured_batches(worker)
    if not (piecewise or full):
        return NOTHING
    nccl = worker.fitted.graph_nccl_bytes.of(captured_nccl_calls(worker))
    layer = worker.fitted.graph_layer_bytes.times() + nccl
    records = layer * (len(worker.layers) * len(piecewise + full))
    records = independent_total([records, _second_stream(worker, piecewise + full)])
    if worker.drafts:
        records += worker.fitted.draft_graph_bytes.times()
    tokens = max(_prefill_graph_tokens(worker) if piecewise else 0, *piecewise, *full)
    decodes = max(full, default=0)
    scores = max((decodes * keys * FLOAT32 for _, _, keys in indexers(worker)), default=0)
    step, splits = step_peak(worker, tokens), _split_outputs(worker, decodes)
    # The experts' scratch and attention's splits take turns in one block, if it suits both.
    shared = smallest(library_scratch(worker, tokens), splits) if splits.bytes else NOTHING
    return records + step + splits - Amount(shared.bytes, 0, shared.bytes) + scores


def graph_estimate(worker: Worker) -> Amount:
    """What vLLM extrapolates from trial captures, with all that the first of them set up."""
    graphs, fitted = graph_memory(worker), worker.fitted
    if graphs == NOTHING:
        return NOTHING
    seen = graphs.bytes - _unseen_by_trials(worker).bytes
    parts = [fitted.graph_estimate_share.times(seen), _doubt_of_nccl(worker)]
    if worker.generation == SM100:
        parts.append(fitted.sm100_first_capture_bytes.times())
    if any(indexers(worker)):
        parts.append(fitted.sparse_first_capture_bytes.times())
    return independent_total(parts)


def graphs_beyond_estimate(worker: Worker) -> Amount:
    """The real capture comes after the cache is sized, and can take more or less."""
    unseen = _unseen_by_trials(worker)
    seen = graph_memory(worker).bytes - unseen.bytes
    return worker.fitted.graph_capture_ratio.times(seen) - seen + unseen


def _second_stream(worker: Worker, batches: Sequence[int]) -> Amount:
    """In a small batch the shared experts run beside the routed ones, which forks the graph."""
    layers = sum(any(map(_is_shared_experts, layer)) for layer in worker.layers)
    forked = sum(tokens <= _SECOND_STREAM_TOKENS for tokens in batches)
    return worker.fitted.graph_fork_bytes.times(layers * forked)


def _is_shared_experts(block: Block) -> bool:
    return isinstance(block, Mlp) and block.role is Role.SHARED_EXPERTS


def _unseen_by_trials(worker: Worker) -> Amount:
    """vLLM tries the two largest batches of each mode, which may be too large for a fork."""
    modes = (sorted(batches) for batches in captured_batches(worker))
    unforked = (sizes for sizes in modes if min(sizes[-2:], default=0) > _SECOND_STREAM_TOKENS)
    return _second_stream(worker, list(chain(*unforked)))


def _doubt_of_nccl(worker: Worker) -> Amount:
    """The share's own range cannot know whether this host's all-reduce goes through NCCL."""
    calls, (piecewise, full) = captured_nccl_calls(worker), captured_batches(worker)
    call_bytes = worker.fitted.graph_nccl_bytes.value * len(worker.layers) * len(piecewise + full)
    return (calls - calls.bytes) * call_bytes


def captured_batches(worker: Worker) -> tuple[list[int], list[int]]:
    """The tokens of each piecewise graph, and of each full one."""
    mode, sizes = worker.settings.cudagraph_mode, _capture_sizes(worker)
    if mode == "FULL":
        return [], sizes
    decodes = [size for size in sizes if size <= worker.settings.decode_tokens]
    return (sizes if "PIECEWISE" in mode else []), (decodes if "FULL" in mode else [])


def can_estimate_graphs(worker: Worker) -> bool:
    """Whether the profile run can extrapolate from a few trial captures."""
    rules = worker.rules
    return rules.v2_estimates_graphs if worker.settings.v2_runner else rules.can_estimate_graphs


def charges_graphs(worker: Worker) -> bool:
    switch, default = "VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS", worker.rules.estimates_graphs
    return can_estimate_graphs(worker) and bool(worker.deployment.variable(switch, default))


def _capture_sizes(worker: Worker) -> list[int]:
    settings, compilation = worker.settings, worker.deployment.options.compilation
    largest = compilation.max_capture_size
    if largest is None and worker.model.architecture in worker.rules.wide_graph_architectures:
        largest = _LARGEST_WIDE_GRAPH
    if largest is None:
        ceiling = worker.rules.largest_graph_sm100 if worker.generation == SM100 else _LARGEST_GRAPH
        largest = min(2 * settings.decode_tokens, ceiling)
    if compilation.capture_sizes is not None:
        return [size for size in compilation.capture_sizes if size <= worker.batch]
    largest = min(largest, worker.batch)
    return list(takewhile(lambda size: size <= largest, chain(_SMALL_SIZES, _LARGE_SIZES)))


def _prefill_graph_tokens(worker: Worker) -> int:
    compilation = worker.deployment.options.compilation
    if worker.generation != SM100 or compilation.capture_sizes or compilation.max_capture_size:
        return 0
    return int(min(worker.rules.largest_prefill_graph_sm100, worker.batch))


def _split_outputs(worker: Worker, tokens: int) -> Amount:
    """In a full graph, FlashAttention 3 keeps a float32 partial output for each split."""
    if worker.generation != SM90 or worker.deployment.options.attention_backend == "flashinfer":
        return NOTHING
    latents = [block for block in worker.blocks(LatentAttention) if not block.sparse]
    widths = [block.heads * block.value_dim for block in worker.blocks(Attention)]
    widths += [block.heads * block.kv_rank for block in latents]
    # The V1 runner gives a draft piecewise graphs only (v1/spec_decode/llm_base_proposer.py).
    networks = worker.networks if worker.settings.v2_runner else 1
    rows = networks * _FLASH_ATTENTION_SPLITS * tokens
    size = rows * max(widths, default=0) // worker.tp * FLOAT32
    # FP8 latents may go to FlashMLA instead. Sparse attention asks for no splits.
    return up_to(size) if latents and worker.settings.quantizes_kv else exactly(size)
