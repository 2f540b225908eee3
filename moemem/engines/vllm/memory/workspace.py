"""What a layer of routed experts takes while it runs.

The sizes are those of each kernel's `workspace_shapes` and `apply`, in fused_moe/experts/ of 0.22,
0.29 and 0.35, and of the launchers in FlashInfer 0.7.6.
A route is one token on its way to one expert.
"""

from typing import NamedTuple

from moemem.engines.vllm.all2all import ALL_GATHER, BATCHED_ALL_TO_ALL
from moemem.engines.vllm.kernel_table import KernelName
from moemem.engines.vllm.memory.worker import Worker
from moemem.engines.vllm.releases import Release
from moemem.hardware import SM90
from moemem.units import FLOAT32, FP8, HALF, round_up
from moemem.weights.experts import ExpertShard

# What these allocate was not read, so the prediction gives them a bound of their own.
UNSIZED_KERNELS: tuple[KernelName, ...] = ("b12x", "flashinfer_b12x")
_TRTLLM_TILE = 128  # the most rows that it adds to each expert's group
_DEEP_GEMM_TILE = 128  # rows of a group, and columns that share a scale (deep_gemm_utils.py)
# CUTLASS's permutation tables and scratch, measured on an H100 with 128 experts.
_CUTLASS_ROUTE_BYTES, _CUTLASS_SCRATCH_BYTES = 36, 76_808
_FP4_SCALE_ROWS = 163840  # the default of VLLM_MAX_TOKENS_PER_EXPERT_FP4_MOE
_NVFP4_GROUP, _MXFP8_GROUP = 16, 32
_NO_DISPATCH = (None, ALL_GATHER)


class Workspace(NamedTuple):
    lasting_bytes: int  # one buffer, which all layers share
    transient_bytes: int  # the output, quantized copies and routing tables, at their peak
    padding_bytes: int = 0  # within the two: rows that only fill out an expert's group
    library_bytes: int = 0  # within the transient ones: what FlashInfer allocates for itself


def expert_workspace(worker: Worker, shard: ExpertShard, tokens: int) -> Workspace:
    """Under data parallelism, the experts may get every replica's tokens."""
    deployment, layout = worker.deployment, worker.deployment.layout
    if worker.settings.all2all_backend in BATCHED_ALL_TO_ALL:
        return _batched(shard, min(tokens, worker.dispatched_tokens) * layout.ep)
    routed = tokens * layout.dp
    if chunk := worker.rules.moe_chunk:
        routed = min(routed, deployment.variable("VLLM_FUSED_MOE_CHUNK_SIZE", chunk))
    scale_rows = deployment.variable("VLLM_MAX_TOKENS_PER_EXPERT_FP4_MOE", _FP4_SCALE_ROWS)
    workspace = moe_workspace(shard, routed, deployment.release, scale_rows)
    if shard.kernel == "flashinfer_cutlass" and shard.scheme and shard.scheme.scales == "block":
        # It keeps room for the FP8 input of the largest batch that it has seen
        # (`getWorkspaceSizeBase` in fp8_blockscale_gemm.cu), however few tokens come.
        kept = (worker.batch - tokens) * layout.dp * shard.block.top_k * shard.hidden * FP8
        workspace = workspace._replace(
            transient_bytes=workspace.transient_bytes + kept,
            library_bytes=workspace.library_bytes + kept,
        )
    output_row = shard.hidden * HALF
    if workspace.library_bytes and worker.settings.all2all_backend not in _NO_DISPATCH:
        # Behind an all-to-all, vLLM gives the kernel a place for its output.
        workspace = workspace._replace(lasting_bytes=routed * output_row)
    if not (workspace.lasting_bytes and workspace.transient_bytes):
        return workspace
    # The kernel writes into the lasting buffer, and only this replica's rows are copied out.
    others_rows = max(0, routed - tokens) * output_row
    return workspace._replace(transient_bytes=workspace.transient_bytes - others_rows)


def has_assumed_scratch(worker: Worker, shard: ExpertShard) -> bool:
    """CuTe DSL's was traced on Hopper alone, where it is like that of TRT-LLM's kernels."""
    return shard.kernel == "flashinfer_cutedsl" and worker.generation != SM90


def moe_workspace(
    layer: ExpertShard, tokens: int, release: Release, fp4_scale_rows: int = _FP4_SCALE_ROWS
) -> Workspace:
    """`tokens` reach the layer. A token routed to no expert keeps its rows all the same."""
    routes = tokens * layer.block.top_k
    width = layer.width if layer.block.gated else layer.w13_rows  # a doubled w13 doubles this too
    # Each route's row at the three stages. A buffer that serves two stages holds the wider.
    after_w13, activation, after_w2 = (
        routes * columns * HALF for columns in (layer.w13_rows, width, layer.hidden)
    )
    both_buffers = max(activation, after_w2) + max(after_w13, after_w2)
    output = tokens * layer.hidden * HALF
    quantized_input = _quantized_bytes(layer, tokens, layer.hidden)
    quantized_activation = _quantized_bytes(layer, routes, width)
    element = layer.scheme.element if layer.scheme else None
    match layer.kernel:
        case "triton" if element == "mxfp4":  # OpenAI's kernels allocate as they go
            return Workspace(0, output + activation + after_w2)
        case "triton":
            return Workspace(both_buffers, output + quantized_input + quantized_activation)
        case "marlin":  # it makes room for a gate whether or not there is one
            return Workspace(max(activation, after_w2) + max(2 * activation, after_w2), output)
        case "cutlass" if element == "nvfp4":
            scales = fp4_scale_rows * layer.block.top_k * layer.hidden // _NVFP4_GROUP
            permuted_input, in_fp4 = after_w2, routes * layer.hidden // 2
            lasting = max(2 * activation, after_w2) + activation
            return Workspace(lasting, output + permuted_input + in_fp4 + scales)
        case "cutlass":  # the activation's FP8 copy lies within the buffers
            tables = _CUTLASS_ROUTE_BYTES * routes + _CUTLASS_SCRATCH_BYTES
            return Workspace(both_buffers, output + quantized_input + tables)
        case "deep_gemm":
            return _deep_gemm(layer, routes, output + quantized_input, release)
        case "deep_gemm_mega_moe":  # one symmetric buffer holds every route's input and activation
            elements = routes * (layer.hidden + width)
            return Workspace(elements * FP8 + elements // _MXFP8_GROUP, 0)
        case "humming":  # its stages take turns in two buffers
            return Workspace(max(after_w13, after_w2) + max(activation, output), output)
        case "flashinfer_cutlass":
            permuted_input = _quantized_bytes(layer, routes, layer.hidden) or after_w2
            scratch = permuted_input + after_w13 + after_w2
            return Workspace(output, output + scratch, library_bytes=scratch)
        case "flashinfer_trtllm" | "flashinfer_cutedsl":
            scratch = _trtllm_scratch(layer, routes, width)
            return Workspace(0, output + quantized_input + scratch, library_bytes=scratch)
    return Workspace(0, output + quantized_input + quantized_activation + after_w13 + after_w2)


def _trtllm_scratch(layer: ExpertShard, routes: int, width: int) -> int:
    """Every expert of the model may add a tile, and expert parallelism drops no route."""
    rows = routes + layer.total_count * _TRTLLM_TILE
    activation = _quantized_bytes(layer, rows, width) or rows * width * HALF
    has_own_activation = layer.scheme is not None and layer.scheme.scales == "block"
    after_w13 = _quantized_bytes(layer, rows, layer.w13_rows) if has_own_activation else 0
    return after_w13 + activation + rows * layer.hidden * HALF


def _batched(layer: ExpertShard, tokens: int) -> Workspace:
    """Low-latency all-to-all gives each expert a slab for all `tokens`, however few it gets."""
    slots = layer.count * tokens
    lasting = slots * (max(layer.w13_rows, layer.hidden) + layer.width) * HALF
    received = slots * layer.hidden * (FP8 if layer.scheme else HALF)
    padding = max(0, lasting - lasting * layer.block.top_k // layer.total_count)
    return Workspace(lasting, received + _quantized_bytes(layer, slots, layer.width), padding)


def _deep_gemm(layer: ExpertShard, routes: int, transient: int, release: Release) -> Workspace:
    """DeepGEMM rounds every expert's rows up to a tile."""
    rules = release.budget
    experts = layer.count if rules.deep_gemm_pads_idle_experts else min(layer.count, routes)
    rows = round_up(routes + experts * (_DEEP_GEMM_TILE - 1), _DEEP_GEMM_TILE)
    inputs = max(layer.width, layer.hidden) * rules.deep_gemm_input_bytes
    outputs = max(layer.w13_rows, layer.hidden) * HALF
    scales = rows * (layer.hidden + layer.width) // _DEEP_GEMM_TILE * FLOAT32
    row = inputs + outputs
    return Workspace(rows * row, transient + scales, (rows - routes) * row)


def _quantized_bytes(layer: ExpertShard, rows: int, columns: int) -> int:
    scheme = layer.scheme
    if scheme is None or scheme.activations == "unquantized":
        return 0
    scales = {"tensor": 0, "channel": 1}.get(scheme.scales, columns // scheme.block[1])
    scale_bytes = FLOAT32 if scheme.bits == 8 else FP8
    return rows * (columns * scheme.bits // 8 + scales * scale_bytes)
