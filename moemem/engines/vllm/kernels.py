"""Which MoE kernel vLLM picks, and so how the experts are padded."""

from collections.abc import Sequence
from typing import get_args

from moemem.engines.vllm.all2all import ALL_GATHER, BATCHED_ALL_TO_ALL
from moemem.engines.vllm.build import Build
from moemem.engines.vllm.kernel_table import (
    Fact,
    KernelName,
    KernelRow,
    kernel_rows,
    kernel_switches,
)
from moemem.engines.vllm.releases import Release
from moemem.errors import Refused, UnsupportedError
from moemem.model.blocks.feed_forward import Experts
from moemem.model.quantization import BYTE_PACKED, Scheme
from moemem.weights.experts import Sizes

EMULATION = "emulation"  # it widens the experts to 16 bits in every step
_FLASHINFER_MODES = {
    "latency": "flashinfer_trtllm",
    "throughput": "flashinfer_cutlass",
    "masked_gemm": "flashinfer_cutedsl",
}
# A layer that a checkpoint leaves in 16 bits ignores a request for one of these.
_QUANTIZED_ONLY = ("marlin", "humming")
_LORA_KERNELS = ("triton", "marlin")
_TRTLLM_LORA = ("16bit", "mxfp4_weight_only")
_BATCHED_KERNELS = ("flashinfer_cutedsl", "deep_gemm", "cutlass", "triton", "marlin", "humming")


def choose_kernel(block: Experts, scheme: Scheme | None, sizes: Sizes, build: Build) -> KernelRow:
    """`sizes` are before padding."""
    weight_format, facts = _format(scheme), _facts(block, scheme, sizes, build)
    able = [
        row
        for row in kernel_rows(weight_format)
        if row.sm[0] <= build.capability <= row.sm[1]
        and build.release.within(row.releases)
        and row.needs <= facts
        and (row.acts is None or block.activation in row.acts)
    ]
    able = _able_to_serve(able, weight_format, build)
    wanted, barred = _requests(weight_format, build)
    if wanted:
        chosen = [row for row in able if row.name in wanted]
    else:
        unasked = (row for row in able if row.auto <= facts and not row.on_request)
        chosen = [row for row in unasked if row.name not in barred]
    if not chosen:
        raise _no_kernel(wanted, scheme, sizes.width, able, build)
    row = chosen[0]
    if row.ungated and not block.gated:
        return row._replace(repad=(row.ungated, row.repad[1]))
    return row


def _able_to_serve(rows: list[KernelRow], weight_format: str, build: Build) -> list[KernelRow]:
    """Few kernels take adapters, and few the slabs of a batched all-to-all."""
    if build.enable_lora:
        has_trtllm = build.release.weights.trtllm_takes_lora and weight_format in _TRTLLM_LORA
        takers = (*_LORA_KERNELS, "flashinfer_trtllm") if has_trtllm else _LORA_KERNELS
        rows = [row for row in rows if row.name in takers]
    if build.all2all_backend in BATCHED_ALL_TO_ALL:
        batched = (row._replace(on_request=False) for row in rows if row.name in _BATCHED_KERNELS)
        rows = sorted(batched, key=lambda row: _BATCHED_KERNELS.index(row.name))
        rows = [row for row in rows if row.name != "flashinfer_cutedsl" or weight_format == "nvfp4"]
    return rows


def marlin_takes(scheme: Scheme, sizes: Sizes, release: Release) -> bool:
    group = scheme.block[1]
    tile = group if release.weights.marlin_pads_tiles else max(64, group)
    return sizes.hidden % 128 == 0 and sizes.width % tile == 0 and group in (1, 32, 64, 128)


def _format(scheme: Scheme | None) -> str:
    if scheme is None:
        return "16bit"
    if scheme.element == "fp8":
        return f"fp8_{scheme.scales}"
    if scheme.element == "mxfp4" and scheme.method == "compressed-tensors":
        return "mxfp4_compressed"
    if scheme.element == "mxfp4" and scheme.method == "quark":
        return "mxfp4_quark"
    if scheme.element == "int" and scheme.activations != "unquantized":
        return "int4_fp8"
    weight_only = scheme.element == "mxfp4" and scheme.activations == "unquantized"
    return "mxfp4_weight_only" if weight_only else scheme.element


def _facts(block: Experts, scheme: Scheme | None, sizes: Sizes, build: Build) -> set[Fact]:
    layout = build.layout
    plain_all2all = build.all2all_backend in (None, ALL_GATHER)
    # TRT-LLM's kernels route by themselves, by a few fixed rules, unless all-to-all has done it.
    known_rule = block.scoring == "sigmoid" or (block.scoring == "softmax" and block.renormalize)
    facts = {
        Fact.GATED: block.gated,
        Fact.NO_BIAS: not block.bias,
        Fact.EP: layout.ep > 1,
        Fact.NO_EP: layout.ep == 1,
        Fact.NO_DP: layout.dp == 1,
        Fact.PLAIN_ALL2ALL: plain_all2all,
        Fact.FUSED_ROUTING: (known_rule or not plain_all2all) and not build.enable_eplb,
        Fact.HIDDEN_OF_512: sizes.hidden % 512 == 0,
        Fact.TP_BELOW_8: layout.tp < 8,
        Fact.WHOLE_TILES: not block.gated or sizes.width % 64 == 0,
    }
    if scheme:
        weight_only = scheme.activations == "unquantized"
        facts |= {
            Fact.STATIC: scheme.activations == "static",
            Fact.QUANTIZED_INPUTS: not weight_only,
            Fact.NO_FP4_KERNEL: weight_only or build.capability < 100 or build.enable_lora,
            Fact.BLOCKS_OF_128: scheme.block == (128, 128),
            Fact.COMPRESSED_TENSORS: scheme.method == "compressed-tensors",
            Fact.NOT_QUARK: scheme.method != "quark",
            Fact.MARLIN_SHAPE: scheme.method != BYTE_PACKED
            and marlin_takes(scheme, sizes, build.release),
        }
    return {fact for fact, holds in facts.items() if holds}


def _requests(weight_format: str, build: Build) -> tuple[Sequence[str], Sequence[str]]:
    """The kernels that the user asks for, and those that they rule out."""
    asked, variables = build.moe_backend, dict(build.variables)
    if asked and not (weight_format == "16bit" and asked in _QUANTIZED_ONLY):
        return [asked.removesuffix("_afp8").removeprefix("batched_")], []
    wanted: Sequence[str] = []
    barred: list[str] = []
    for switch in kernel_switches():
        values = [variables[name] for name in switch.names if name in variables]
        if values and weight_format in switch.formats:
            if "0" not in values:
                wanted = wanted or switch.kernels
            elif not switch.only_on:
                barred += switch.kernels
    mode = _FLASHINFER_MODES.get(variables.get("VLLM_FLASHINFER_MOE_BACKEND", ""))
    if mode and mode in wanted and weight_format != "mxfp4_weight_only":
        wanted = [mode]
    return wanted, barred


def _no_kernel(
    wanted: Sequence[str], scheme: Scheme | None, width: int, able: list[KernelRow], build: Build
) -> Exception:
    known = [name for name in get_args(KernelName) if name != EMULATION]
    if wanted and set(known).isdisjoint(wanted):
        return UnsupportedError(
            f"moemem cannot size the MoE back end {wanted[0]!r:.40}. It knows {', '.join(known)}."
        )
    subject = f"The {' or '.join(wanted)} back end cannot" if wanted else "No default back end can"
    others = ", ".join(dict.fromkeys(row.name for row in able))
    return Refused(
        f"{subject} run {scheme or '16-bit'} experts of width {width} on the {build.gpu_name} "
        f"with vLLM {build.release}."
        + (f" These can, with --moe-backend: {others}." if others else "")
    )
