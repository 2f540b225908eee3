"""One rank's routed experts: sharded, padded for their runner, and stored."""

import math
from collections.abc import Iterator

from moemem.engines.sglang.releases import rules_of
from moemem.engines.sglang.weights.build import TRTLLM, Blueprint
from moemem.errors import Refused
from moemem.hardware import SM100
from moemem.model.blocks.feed_forward import Experts
from moemem.model.quantization import BYTE_PACKED, ONLINE, Scheme
from moemem.units import round_up
from moemem.weights.experts import ExpertShard, Sizes, expert_shard
from moemem.weights.formats import Matrix, Stored, store

_SMALLEST_BLOCK, _MARLIN_TILE = 32, 64
_TILE = 128  # of the TRT-LLM kernels, and of NVFP4's scales
_NVFP4_GROUP = 16
_Multiples = tuple[int, int]  # for an expert's width on this rank, and for that of its input


def shard_experts(
    block: Experts, scheme: Scheme | None, hidden: int, build: Blueprint
) -> ExpertShard:
    layout, total = build.layout, block.count + build.redundant_experts
    if total % layout.ep:
        raise Refused(
            f"{total} experts, redundant ones included, do not divide over EP{layout.ep}."
        )
    if block.width % layout.expert_tp:
        raise Refused(
            f"Each expert's {block.width} channels are split over TP / EP, and {layout.expert_tp} "
            "ranks do not divide them."
        )
    if scheme and scheme.element == "int8":
        raise Refused("SGLang has no CUDA kernel for this checkpoint's INT8 experts.", kind="flags")
    exact = Sizes(block.width // layout.expert_tp, block.latent_size or hidden)
    runner = build.runner or _runner_of(scheme, build)
    if scheme:
        _check_runner(scheme, runner, exact, build)
    created = exact.padded(_multiples(block, scheme, runner, build))
    loaded = created.padded(_multiples_after_loading(block, scheme, runner))
    scheme = scheme and _fit_scales(scheme, created, runner, build)
    runner = "triton" if scheme and scheme.method == BYTE_PACKED else runner
    schemes = {"w13": scheme, "w2": scheme}
    if scheme and scheme.scales == "block":
        # Only the expert's width gets finer blocks, and that is w13's rows and w2's columns.
        schemes["w2"] = scheme._replace(block=scheme.block[::-1])
    is_fp8_method = scheme is not None and scheme.method in ("fp8", ONLINE)
    return expert_shard(
        block,
        scheme,
        runner,
        build.dtype,
        count=total // layout.ep + build.fuses_shared_expert,
        total_count=total + build.fuses_shared_expert,
        unpadded=exact,
        created=(created, lambda name, w: _created(w, block, schemes[name], runner, build)),
        loaded=(loaded, lambda name, w: _repacked(w, block, schemes[name], runner, build)),
        doubles_w13=is_fp8_method and rules_of(build.release).doubles_ungated_w13,
    )


def is_expanded(scheme: Scheme | None, runner: str) -> bool:
    """Triton has no MXFP4 kernel, so such experts become BF16 (quantization/mxfp4.py)."""
    return _is_plain_mxfp4(scheme) and runner == "triton"


def _is_plain_mxfp4(scheme: Scheme | None) -> bool:
    """DeepSeek-V4's, within an FP8 checkpoint, go through other code."""
    return scheme is not None and scheme.element == "mxfp4" and scheme.method != "fp8"


def _runner_of(scheme: Scheme | None, build: Blueprint) -> str:
    """What a format's own method picks, where neither a flag nor the architecture does."""
    element = scheme.element if scheme else None
    if element == "nvfp4" and build.capability // 10 >= SM100:
        return "flashinfer_cutlass"
    if element in ("nvfp4", "int"):
        return "marlin"
    is_fp8 = scheme is not None and (element in ("fp8", "mxfp8") or scheme.method == "fp8")
    return "deep_gemm" if build.a2a_backend and is_fp8 else "triton"


def _check_runner(scheme: Scheme, runner: str, sizes: Sizes, build: Blueprint) -> None:
    """From modelopt_quant.py and mxfp4_flashinfer_cutlass_moe.py."""
    kind, generation = (scheme.method, scheme.element), build.capability // 10
    if kind == ("modelopt", "nvfp4") and generation < SM100 and "marlin" not in runner:
        raise Refused(
            f"Before Blackwell, NVFP4 experts need --moe-runner-backend marlin, not {runner}.",
            kind="flags",
        )
    is_cutlass = runner == "flashinfer_mxfp4" and generation != SM100
    if kind == ("fp8", "mxfp4") and is_cutlass and sizes.padded((_TILE, _TILE)) != sizes:
        raise Refused(
            f"Each rank's expert width, {sizes.width}, is not a multiple of {_TILE}, which the "
            f"{runner} runner needs on this card."
        )


def _multiples(block: Experts, scheme: Scheme | None, runner: str, build: Blueprint) -> _Multiples:
    """From layers/moe/fused_moe_triton/layer.py, and each format's `create_weights`."""
    if scheme and scheme.element == "mxfp4" and runner == "marlin":
        return _TILE, 256
    if _is_plain_mxfp4(scheme):
        if runner == "flashinfer_mxfp4":
            return _TILE if build.capability // 10 == SM100 else 32, 256
        return 1 if runner == "deep_gemm" else 64, 1
    if runner not in TRTLLM or not build.runner:
        return 1, 1
    is_modelopt_fp4 = scheme and (scheme.method, scheme.element) == ("modelopt", "nvfp4")
    return rules_of(build.release).gated_nvfp4_tile if is_modelopt_fp4 and block.gated else _TILE, 1


def _multiples_after_loading(block: Experts, scheme: Scheme | None, runner: str) -> _Multiples:
    if runner == "triton_kernel" and scheme:  # Hopper's swizzled layout
        return _TILE, 256
    if scheme and scheme.element == "nvfp4" and runner == "marlin":
        return _MARLIN_TILE if block.gated else _TILE, 1
    return (_TILE, _TILE) if _is_plain_mxfp4(scheme) and runner == "flashinfer_mxfp4" else (1, 1)


def _fit_scales(scheme: Scheme, sizes: Sizes, runner: str, build: Blueprint) -> Scheme:
    """What SGLang does with a shard that cuts through the weights that share a scale."""
    (rows, columns), (width, hidden) = scheme.block, sizes
    if scheme.method == "awq" and (width % max(_MARLIN_TILE, columns) or hidden % _TILE):
        group = math.gcd(columns, width, hidden)
        if group < _SMALLEST_BLOCK:
            raise Refused(f"Each rank's expert width, {width}, cuts through the {scheme}.")
        return scheme._replace(method=BYTE_PACKED, block=(1, group))
    if scheme.method == "compressed-tensors" and scheme.element == "int" and width % columns:
        raise Refused(f"Each rank's expert width, {width}, cuts through the {scheme}.")
    if scheme.scales != "block":
        return scheme
    if width % rows == 0 and (build.layout.expert_tp == 1 or width % columns == 0):
        return scheme
    finer = math.gcd(width, rows, columns)  # along the width alone
    can_refine = rules_of(build.release).refines_fp8_blocks and scheme.method == "fp8"
    if can_refine and runner == "triton" and finer >= _SMALLEST_BLOCK:
        return scheme._replace(block=(finer, columns))
    raise Refused(
        f"Each rank's expert width, {width}, is not a multiple of the FP8 block of {rows}."
    )


def _created(
    matrix: Matrix, block: Experts, scheme: Scheme | None, runner: str, build: Blueprint
) -> Iterator[Stored]:
    method = scheme.method if scheme else None
    # Within an FP8 checkpoint, FP4's scales load as float32, unless Hopper's runners take them.
    widens = scheme and (scheme.element, scheme.method) == ("mxfp4", "fp8")
    is_narrow = runner in ("marlin", "flashinfer_mxfp4") and build.capability // 10 != SM100
    for leaf, shape, dtype in store(matrix, scheme, narrow_zeros=True):
        is_widened = widens and not is_narrow and leaf != "weight"
        yield leaf, shape, "float32" if is_widened else dtype
    if _has_swizzled_scales(scheme, runner, build):
        yield _swizzled_scales(matrix)
    if (
        scheme
        and scheme.element == "int"
        and method in ("gptq", "compressed-tensors")
        and runner not in TRTLLM
    ):
        for leaf in ("g_idx", "g_idx_sort_indices"):  # dropped again after loading
            yield leaf, (matrix.columns,), "int32"
    if block.bias or _is_plain_mxfp4(scheme):
        yield "weight_bias", (matrix.rows,), matrix.dtype


def _has_swizzled_scales(scheme: Scheme | None, runner: str, build: Blueprint) -> bool:
    """CUTLASS's layout of them, which takes the first copy's place once they are loaded."""
    is_spared = (
        runner in ("marlin", "flashinfer_cutedsl")
        and not rules_of(build.release).marlin_keeps_swizzled_scales
    )
    is_modelopt_fp4 = scheme is not None and (scheme.method, scheme.element) == (
        "modelopt",
        "nvfp4",
    )
    return is_modelopt_fp4 and runner not in TRTLLM and not is_spared


def _swizzled_scales(matrix: Matrix) -> Stored:
    shape = round_up(matrix.rows, _TILE), round_up(matrix.columns // _NVFP4_GROUP, 4)
    return "blockscale_swizzled", shape, "float8_e4m3fn"


def _repacked(
    matrix: Matrix, block: Experts, scheme: Scheme | None, runner: str, build: Blueprint
) -> Iterator[Stored]:
    if scheme and (scheme.element, scheme.method, runner) == ("mxfp4", "fp8", "triton"):
        yield from _created(matrix, block, scheme, runner, build)  # its scales stay wide
        return
    yield from store(matrix, None if is_expanded(scheme, runner) else scheme)
    if runner == "marlin" and _has_swizzled_scales(scheme, runner, build):
        yield _swizzled_scales(matrix)
    if block.bias or _is_plain_mxfp4(scheme):
        yield "weight_bias", (matrix.rows,), matrix.dtype
