"""The rows of `model_specs/vllm/kernels.toml`, which says what each field means."""

from collections.abc import Mapping, Sequence
from enum import StrEnum, auto
from functools import cache
from typing import Any, Literal, NamedTuple

from moemem.data import bundled_toml

KernelName = Literal[
    "b12x",
    "cutlass",
    "deep_gemm",
    "deep_gemm_mega_moe",
    "emulation",
    "flashinfer_b12x",
    "flashinfer_cutedsl",
    "flashinfer_cutlass",
    "flashinfer_trtllm",
    "humming",
    "marlin",
    "triton",
]


class Fact(StrEnum):
    """Something that a kernel may need of a layer, or of its deployment."""

    GATED = auto()
    NO_BIAS = auto()
    EP = auto()
    NO_EP = auto()
    NO_DP = auto()
    PLAIN_ALL2ALL = auto()
    FUSED_ROUTING = auto()
    WHOLE_TILES = auto()
    HIDDEN_OF_512 = auto()
    TP_BELOW_8 = auto()
    STATIC = auto()
    QUANTIZED_INPUTS = auto()
    NO_FP4_KERNEL = auto()
    BLOCKS_OF_128 = auto()
    COMPRESSED_TENSORS = auto()
    NOT_QUARK = auto()
    MARLIN_SHAPE = auto()


class KernelRow(NamedTuple):
    name: KernelName
    needs: frozenset[Fact]
    auto: frozenset[Fact]
    releases: str = ".."
    sm: Sequence[int] = (0, 1000)
    on_request: bool = False
    acts: Sequence[str] | None = None
    pad: Sequence[int] = (1, 1)
    repad: Sequence[int] = (1, 1)
    tiles: Mapping[str, Sequence[int]] = {}
    ungated: int | None = None


class KernelSwitch(NamedTuple):
    names: Sequence[str]
    formats: Sequence[str]
    kernels: Sequence[KernelName]
    only_on: bool = False


@cache
def kernel_rows(weight_format: str) -> list[KernelRow]:
    return [_row(**fields) for fields in bundled_toml("vllm/kernels")[weight_format]]


@cache
def kernel_switches() -> list[KernelSwitch]:
    return [KernelSwitch(**fields) for fields in bundled_toml("vllm/kernels")["variable"]]


def _row(needs: Sequence[str] = (), auto: Sequence[str] = (), **fields: Any) -> KernelRow:
    return KernelRow(needs=frozenset(map(Fact, needs)), auto=frozenset(map(Fact, auto)), **fields)
