"""One rank's routed experts: sharded, padded for their kernel, and stored."""

import math
from collections.abc import Iterator, Sequence

from moemem.engines.vllm.build import Build
from moemem.engines.vllm.kernel_table import KernelRow
from moemem.engines.vllm.kernels import choose_kernel, marlin_takes
from moemem.engines.vllm.rules import WeightRules
from moemem.engines.vllm.weights.splits import local_expert_width, local_experts, physical_experts
from moemem.errors import Refused
from moemem.model.blocks.feed_forward import Experts
from moemem.model.quantization import BYTE_PACKED, ONLINE, Scheme
from moemem.units import round_up
from moemem.weights.experts import ExpertShard, Sizes, expert_shard
from moemem.weights.formats import Matrix, Stored, repack_for_marlin, store
from moemem.weights.layout import Rank

SMALLEST_TILE = 32
_DEEPEP_HIGH_THROUGHPUT_MULTIPLE = 256
_DEEPEP_LOW_LATENCY_SIZES = (2048, 2560, 3072, 4096, 5120, 6144, 7168, 8192)
_W4A8_MULTIPLE = 256  # compressed_tensors_moe_w4a8_fp8.py
_HUMMING_TILE = 256, 128  # rows and columns of each matrix (quantization/utils/humming/moe.py)
_ORDERS_GROUPS = ("gptq", "compressed-tensors")
_SIZES_W13_BY_GATING = ("modelopt", "compressed-tensors")


def shard_experts(
    block: Experts, scheme: Scheme | None, hidden: int, build: Build, rank: Rank
) -> ExpertShard:
    total, rules = physical_experts(block, build), build.release.weights
    sizes = exact = Sizes(local_expert_width(block.width, build), block.latent_size or hidden)
    if build.layout.expert_tp > 1:
        sizes = exact._replace(width=max(exact.width, block.min_shard_width))
    if scheme:
        scheme, sizes = _fit_scales(scheme, sizes, build)
    kernel = choose_kernel(block, scheme, sizes, build)
    moved = sizes._replace(hidden=_dispatched(sizes.hidden, build.all2all_backend))
    created = moved.padded(kernel.pad)
    loaded = created.padded(_after_loading(kernel, scheme, rules))
    return expert_shard(
        block,
        scheme,
        kernel.name,
        build.dtype,
        count=local_experts(total, build, rank),
        total_count=total,
        unpadded=exact,
        created=(created, lambda _, matrix: _created(matrix, block, scheme, rules)),
        loaded=(loaded, lambda _, matrix: _loaded(matrix, block, scheme, rules, kernel)),
        doubles_w13=_doubles_w13(block, scheme, build),
    )


def _created(
    matrix: Matrix, block: Experts, scheme: Scheme | None, rules: WeightRules
) -> Iterator[Stored]:
    yield from store(matrix, scheme, narrow_zeros=rules.gptq_zeros_in_16_bits)
    yield from _for_each_row(matrix, block, scheme, rules, matrix.dtype)
    is_weight_only = scheme and scheme.element == "int" and scheme.activations == "unquantized"
    if scheme and is_weight_only and scheme.method in _ORDERS_GROUPS and rules.group_indices:
        for leaf in ("g_idx", "g_idx_sort_indices"):
            yield leaf, (matrix.columns,), "int32"


def _loaded(
    matrix: Matrix, block: Experts, scheme: Scheme | None, rules: WeightRules, kernel: KernelRow
) -> Iterator[Stored]:
    if kernel.name == "humming":
        rows, columns = map(round_up, (matrix.rows, matrix.columns), _HUMMING_TILE)
        matrix = matrix._replace(parts=(rows,), columns=columns)
    stored = store(matrix, scheme, narrow_zeros=rules.gptq_zeros_in_16_bits)
    if scheme and kernel.name == "marlin":
        stored = repack_for_marlin(stored, matrix, scheme)
    for leaf, shape, dtype in stored:
        if tile := kernel.tiles.get(leaf):
            if leaf == "weight_scale" and rules.keeps_untiled_scales:
                yield "untiled_scale", shape, dtype
            yield leaf, tuple(map(round_up, shape, tile)), dtype
        else:
            yield leaf, shape, dtype
    widens = scheme and scheme.method == "mxfp4" and kernel.name != "marlin"
    yield from _for_each_row(matrix, block, scheme, rules, "float32" if widens else matrix.dtype)


def _for_each_row(
    matrix: Matrix, block: Experts, scheme: Scheme | None, rules: WeightRules, bias_dtype: str
) -> Iterator[Stored]:
    if block.bias or (scheme and scheme.method == "gptq" and rules.gptq_biases):
        yield "bias", (matrix.rows,), bias_dtype
    is_w4a8 = scheme and scheme.element == "int" and scheme.activations != "unquantized"
    if is_w4a8 and rules.w4a8_row_scales:
        yield "weight_chan_scale", (matrix.rows,), "float32"


def _after_loading(kernel: KernelRow, scheme: Scheme | None, rules: WeightRules) -> Sequence[int]:
    is_marlin = kernel.name == "marlin" and scheme and scheme.element != "nvfp4"
    return (1, 1) if is_marlin and not rules.marlin_pads_tiles else kernel.repad


def _dispatched(hidden: int, backend: str | None) -> int:
    """DeepEP and NIXL move tokens in rows of fixed sizes (fused_moe/all2all_utils.py)."""
    if backend in ("deepep_high_throughput", "deepep_v2"):
        return round_up(hidden, _DEEPEP_HIGH_THROUGHPUT_MULTIPLE)
    if backend not in ("deepep_low_latency", "nixl_ep"):
        return hidden
    if hidden > _DEEPEP_LOW_LATENCY_SIZES[-1]:
        raise Refused(f"{backend} cannot move tokens of {hidden} channels.")
    return min(size for size in _DEEPEP_LOW_LATENCY_SIZES if size >= hidden)


def _doubles_w13(block: Experts, scheme: Scheme | None, build: Build) -> bool:
    if block.gated or scheme is None:
        return False
    rules = build.release.weights
    known = rules.ungated_formats
    if "any" not in known and f"{scheme.method} {scheme.element}" not in known:
        raise Refused(
            f"vLLM {build.release} runs non-gated experts only in 16 bits or {' or '.join(known)}."
        )
    return scheme.method not in _SIZES_W13_BY_GATING and rules.doubles_ungated_w13


def _fit_scales(scheme: Scheme, sizes: Sizes, build: Build) -> tuple[Scheme, Sizes]:
    """What vLLM does with a shard that cuts through the weights that share a scale."""
    if scheme.scales == "block":
        return _fit_blocks(scheme, sizes, build)
    group, subject = scheme.block[1], f"Each rank's experts are {sizes.width} × {sizes.hidden}"
    if scheme.element == "int" and scheme.activations != "unquantized":
        if math.gcd(*sizes) % _W4A8_MULTIPLE == 0:
            return scheme, sizes
        raise Refused(f"{subject}, and W4A8 needs multiples of {_W4A8_MULTIPLE}.")
    if scheme.method in ("awq", "gptq") and not marlin_takes(scheme, sizes, build.release):
        group = math.gcd(group, *sizes)
        if group >= SMALLEST_TILE:
            return scheme._replace(method=BYTE_PACKED, block=(1, group)), sizes
    elif scheme.element not in ("int", "mxfp8") or math.gcd(*sizes) % group == 0:
        return scheme, sizes
    raise Refused(f"{subject}, which cuts through the {scheme}.")


def _fit_blocks(scheme: Scheme, sizes: Sizes, build: Build) -> tuple[Scheme, Sizes]:
    rules, (rows, columns), width = build.release.weights, scheme.block, sizes.width
    if scheme.method == ONLINE:
        return scheme, sizes.padded((rows, rows)) if rules.pads_online_blocks else sizes
    if width % rows == 0 and (build.layout.expert_tp == 1 or width % columns == 0):
        return scheme, sizes
    if scheme.method == "fp8":
        tile, asked = math.gcd(rows, columns, *sizes), build.moe_backend
        retiles = rules.retiles_fp8_blocks and tile >= SMALLEST_TILE
        if asked and rules.pads_fp8_blocks_on_request and not (retiles and asked == "triton"):
            return scheme, sizes.padded((rows, 1))
        if retiles:
            return scheme._replace(block=(tile, tile)), sizes
    raise Refused(
        f"Each rank's expert width, {width}, is not a multiple of the FP8 block of {rows}."
    )
