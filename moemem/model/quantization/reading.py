"""Read a checkpoint's `quantization_config`, or its `hf_quant_config.json`."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from moemem.model.config import Config
from moemem.model.quantization import Quantization, Scheme, fp8, microscaled, nvfp4
from moemem.model.quantization.compressed import compressed_tensors
from moemem.model.quantization.fields import block_of, ignore_list, unsupported
from moemem.model.quantization.integers import auto_round, awq, gptq
from moemem.model.quantization.patterns import Patterns, fold_experts
from moemem.model.quantization.quark import quark


def read_quantization(model: Config) -> Quantization | None:
    config = model.section("quantization_config", "compression_config")
    if not config.values:
        config = model.section("text_config").section("quantization_config")
    has_method = any(map(config.has, ("quant_method", "quant_algo", "quantization")))
    if model.has("quantization") and not has_method:  # MLX may write the same under both keys
        raise unsupported(model, "`quantization`, as MLX writes it", "`quantization_config`")
    if not config.values:
        return None
    if config.has("quantization"):  # the layout of hf_quant_config.json
        if lacks_producer(config):
            return None
        stored = _modelopt(config.section("quantization"))
        is_named = _names_producer(config)
        return stored if is_named else replace(stored, only_sign="modelopt_quant_config")
    if config.has("quant_algo") and not config.has("quant_method"):
        return replace(_modelopt(config), only_sign="quant_algo")
    method = config.text("quant_method")
    reader = _READERS.get(method.lower().replace("-", "_"))
    if not reader:
        raise unsupported(config, f"quant_method {method!r:.40}", ", ".join(_READERS))
    # DeepSeek V4 names its experts' format outside the quantization config.
    return reader(config.with_defaults(expert_dtype=model.values.get("expert_dtype")))


def lacks_producer(config: Config) -> bool:
    """An `hf_quant_config.json` that does not say whose it is, which vLLM then ignores."""
    has_old_mark = config.section("quantization").has("modelopt_quant_config")
    return config.has("quantization") and not (has_old_mark or _names_producer(config))


def _names_producer(config: Config) -> bool:
    producer = config.section("producer").text("name", default="")
    return producer == "modelopt" or config.has("quant_method")


def _fp8(config: Config) -> Quantization:
    block = block_of(config, "weight_block_size") if config.has("weight_block_size") else None
    static = config.text("activation_scheme", default="dynamic") == "static"
    linear = experts = fp8("fp8", block, static=static)
    stored_as = config.text("store_dtype", "expert_dtype", default="")
    if stored_as == "fp4" and block == (32, 32):  # each row then gets its own copy of the scales
        linear = microscaled(8, "fp8")
    elif stored_as == "fp4":
        linear = linear._replace(scale_dtype="float8_e8m0fnu")
    if config.text("moe_quant_algo", default="").upper() == "NVFP4":
        experts = nvfp4("modelopt")
    elif stored_as in ("mxfp4", "fp4"):
        experts = microscaled(4, "fp8")
    ignored = ignore_list(config, "ignored_layers", "modules_to_not_convert")
    return Quantization("fp8", linear, experts, exceptions=(ignored,))


def _mxfp4(config: Config) -> Quantization:
    return Quantization("mxfp4", experts=microscaled(4, "mxfp4", weight_only=True))


def _mxfp8(config: Config) -> Quantization:
    scheme = microscaled(8, "modelopt")
    experts = nvfp4("compressed-tensors") if config.has("moe_quant_algo") else scheme
    ignored = ignore_list(config, "ignored_layers", "ignore", loose=True)
    return Quantization("modelopt", scheme, experts, exceptions=(ignored,))


def _modelopt(config: Config) -> Quantization:
    ignored = ignore_list(config, "ignore", "exclude_modules", loose=True)
    kv_dtype = config.text("kv_cache_quant_algo", default="").lower() or None
    if isinstance(config.values.get("kv_cache_scheme"), dict):
        kv_dtype = "fp8" if config.section("kv_cache_scheme").count("num_bits") == 8 else "nvfp4"
    if config.text("quant_algo").upper() == "MIXED_PRECISION":
        exceptions = (ignored, *_modelopt_layers(config))
        return Quantization("modelopt", exceptions=exceptions, kv_dtype=kv_dtype)

    scheme = _modelopt_scheme(config)
    groups = config.section("config_groups")
    inputs = [groups.section(name).has("input_activations") for name in groups.values]
    if scheme.element == "nvfp4" and inputs and not any(inputs):
        scheme = scheme._replace(activations="unquantized")
    # ModelOpt leaves vision towers alone whether or not it lists them.
    vision = Patterns(["vision_tower", "vision_model"], config.where, loose=True), None
    # A config with no ignore list at all says nothing of the head, which stays 16-bit by default.
    head = scheme if config.items("ignore") or config.items("exclude_modules") else None
    return Quantization("modelopt", scheme, scheme, head, (ignored, vision), kv_dtype)


def _modelopt_layers(config: Config) -> list[tuple[Patterns, Scheme]]:
    layers = config.section("quantized_layers")
    if not layers.values:
        config.fail("quantized_layers", "an object that gives each quantized module's quant_algo")
    alike: dict[str, list[str]] = defaultdict(list)  # hundreds of entries hold a few settings
    for name in {fold_experts(name): name for name in layers.values}.values():
        alike[repr(layers.values[name])].append(name)
    names: dict[Scheme, list[str]] = defaultdict(list)
    for group in alike.values():
        names[_modelopt_scheme(layers.section(group[0]))] += group
    where = f"{config.where}: quantized_layers"
    return [(Patterns(names[scheme], where), scheme) for scheme in names]


def _modelopt_scheme(config: Config) -> Scheme:
    algorithm = config.text("quant_algo").upper()
    match algorithm:
        case "FP8":
            return fp8("modelopt", static=True)
        case "FP8_PER_CHANNEL_PER_TOKEN":
            return Scheme("fp8", "modelopt", "channel")
        case "FP8_PB_WO" | "FP8_BLOCK_SCALES":
            return fp8("fp8", (config.size("group_size", default=128),) * 2)
        case "MXFP8":
            return microscaled(8, "modelopt")
        case "NVFP4" | "W4A16_NVFP4":
            group = config.size("group_size", default=16)
            return nvfp4("modelopt", group, weight_only=algorithm != "NVFP4")
    raise unsupported(config, f"quant_algo {algorithm!r:.40}", "ModelOpt's FP8, MXFP8 and NVFP4")


_READERS: dict[str, Callable[[Config], Quantization]] = {
    "fp8": _fp8,
    "modelopt": _modelopt,
    "modelopt_fp4": _modelopt,
    "modelopt_mixed": _modelopt,
    "mxfp4": _mxfp4,
    "mxfp8": _mxfp8,
    "compressed_tensors": compressed_tensors,
    "awq": awq,
    "gptq": gptq,
    "auto_round": auto_round,
    "quark": quark,
}
