"""llm-compressor's format, which names a scheme for each group of modules."""

from moemem.model.config import Config
from moemem.model.quantization import Quantization, Scheme, fp8, integer, microscaled, nvfp4
from moemem.model.quantization.fields import block_of, ignore_list, is_grouped, unsupported
from moemem.model.quantization.patterns import Patterns

_W4A8_GROUP = 128
_KNOWN = "FP8, INT8, W4A16, W8A16, W4A8 with FP8 inputs and groups of 128, NVFP4, MXFP4 and MXFP8"


def compressed_tensors(config: Config) -> Quantization:
    if config.section("sparsity_config").text("format", default="dense") != "dense":
        raise unsupported(config, "a sparse checkpoint", "dense compressed-tensors formats")
    groups, everything = config.section("config_groups"), None
    exceptions: list[tuple[Patterns, Scheme | None]] = [ignore_list(config, "ignore")]
    for group in map(groups.section, groups.values):
        if not group.has("weights"):
            continue
        scheme, targets = _scheme(group), group.texts("targets")
        exceptions.append((Patterns(targets, f"{config.where}: targets"), scheme))
        if "Linear" in targets:
            everything = everything or scheme
    kv_dtype = "fp8" if config.has("kv_cache_scheme") else None
    method = "compressed-tensors"
    return Quantization(method, everything, everything, None, tuple(exceptions), kv_dtype)


def _scheme(group: Config) -> Scheme:
    weights, inputs = group.section("weights"), group.section("input_activations")
    kind, bits = weights.text("type", default="int"), weights.size("num_bits", default=8)
    size = weights.size("group_size") if is_grouped(weights) else None
    strategy = weights.text("strategy", default="group" if size else "tensor")
    method, weight_only = "compressed-tensors", not inputs.values
    if kind == "float" and size == 32 and bits in (4, 8):
        return microscaled(bits, method, weight_only=weight_only)
    if kind == "float" and size == 16 and bits == 4:
        return nvfp4(method, weight_only=weight_only)
    if kind == "int" and bits in (4, 8) and (weight_only or bits == 4) and strategy != "tensor":
        scheme = integer(method, bits, size, zero_points=not weights.flag("symmetric", True))
        if weight_only:
            return scheme
        if inputs.text("type", default="int") != "float":  # fused_moe/oracle/w4a8_int8.py
            raise unsupported(group, "W4A8 with INT8 inputs, which is a format for CPUs", _KNOWN)
        if size != _W4A8_GROUP:
            raise unsupported(group, "W4A8 with groups of another size", _KNOWN)
        return scheme._replace(activations="dynamic")
    if bits != 8 or strategy not in ("tensor", "channel", "block"):
        what = f"{bits}-bit {kind!r:.20} weights scaled by {strategy!r:.20}"
        raise unsupported(group, what, _KNOWN)
    block = block_of(weights, "block_structure") if strategy == "block" else None
    scheme = fp8(method, block, static=not weight_only and not inputs.flag("dynamic"))
    return scheme._replace(
        element="fp8" if kind == "float" else "int8",
        scales="channel" if strategy == "channel" else scheme.scales,
        activations="unquantized" if weight_only else scheme.activations,
    )
