"""Which modules of a checkpoint are quantized, and to what."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from moemem.model.quantization.patterns import Patterns

ONLINE = "online"  # the method of weights that are quantized as they load
BYTE_PACKED = "moe_wna16"  # the method that AWQ and GPTQ experts fall back to without Marlin

Target = Literal["linear", "experts", "head"]
Element = Literal["fp8", "int8", "int", "nvfp4", "mxfp4", "mxfp8"]


class Scheme(NamedTuple):
    element: Element
    method: str  # the checkpoint's `quant_method`, which decides names and packing; or "online"
    scales: Literal["tensor", "channel", "block", "group"]
    block: tuple[int, int] = (1, 1)  # the rows and columns that share a scale
    activations: Literal["dynamic", "static", "unquantized"] = "dynamic"
    bits: int = 8
    zero_points: bool = False
    scale_dtype: str = "float32"

    def __str__(self) -> str:
        rows, columns = self.block
        if self.element in ("nvfp4", "mxfp4", "mxfp8"):
            return self.element.upper()
        name = "FP8" if self.element == "fp8" else f"INT{self.bits}"
        detail = {"block": f"{rows}x{columns} blocks", "group": f"groups of {columns}"}
        return f"{name} {detail.get(self.scales, f'per-{self.scales}')}"


def fp8(method: str, block: tuple[int, int] | None = None, *, static: bool = False) -> Scheme:
    if block:
        return Scheme("fp8", method, "block", block)
    return Scheme("fp8", method, "tensor", activations="static" if static else "dynamic")


def nvfp4(method: str, group: int = 16, *, weight_only: bool = False) -> Scheme:
    scheme = Scheme("nvfp4", method, "group", (1, group), "static", 4, False, "float8_e4m3fn")
    return scheme._replace(activations="unquantized") if weight_only else scheme


def microscaled(bits: int, method: str, *, weight_only: bool = False) -> Scheme:
    element: Element = "mxfp4" if bits == 4 else "mxfp8"
    scheme = Scheme(element, method, "group", (1, 32), bits=bits, scale_dtype="uint8")
    return scheme._replace(activations="unquantized") if weight_only else scheme


def integer(method: str, bits: int, group: int | None, *, zero_points: bool) -> Scheme:
    scheme = Scheme("int", method, "group", (1, group or 1), "unquantized", bits, zero_points)
    return scheme if group else scheme._replace(scales="channel")


@dataclass(frozen=True, eq=False)
class Quantization:
    """The scheme that each of a checkpoint's modules is stored in. None is 16 bits."""

    method: str
    linear: Scheme | None = None
    experts: Scheme | None = None
    head: Scheme | None = None
    exceptions: tuple[tuple[Patterns, Scheme | None], ...] = ()  # the first that matches holds
    kv_dtype: str | None = None  # what the checkpoint asks of the KV cache
    # Some of ModelOpt's files do not name their method, and only this key gives them away.
    only_sign: Literal["quant_algo", "modelopt_quant_config"] | None = None

    def scheme_for(self, target: Target, names: list[str]) -> Scheme | None:
        default = {"linear": self.linear, "experts": self.experts, "head": self.head}[target]
        return next((scheme for which, scheme in self.exceptions if which.match(names)), default)
