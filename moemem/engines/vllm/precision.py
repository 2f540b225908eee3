"""The dtype and the quantization that a deployment gives a model."""

from collections.abc import Iterator
from functools import cache

from moemem.engines.vllm.deployment import VllmDeployment
from moemem.errors import Refused, UnsupportedError, did_you_mean
from moemem.model.description import Model
from moemem.model.quantization import ONLINE, Quantization, Scheme, fp8, microscaled
from moemem.model.quantization.patterns import Patterns

_ONLINE_SCHEMES = {
    "fp8": fp8(ONLINE),
    "fp8_per_tensor": fp8(ONLINE),
    "fp8_per_block": fp8(ONLINE, (128, 128)),
    "fp8_per_channel": Scheme("fp8", ONLINE, "channel"),
    "mxfp8": microscaled(8, ONLINE),
}
# The values of --quantization that only name what a checkpoint already is.
_NAMES_OF_METHOD = {
    "fp8": ("fp8", "deepseek_v4_fp8"),
    "modelopt": ("modelopt", "modelopt_fp4", "modelopt_mxfp8", "modelopt_mixed", "mxfp8"),
    "mxfp4": ("mxfp4", "gpt_oss_mxfp4"),
    "compressed-tensors": ("compressed-tensors",),
    "auto-round": ("auto-round", "inc"),
    "quark": ("quark",),
    "awq": ("awq", "awq_marlin", "auto_awq", "moe_wna16"),
    "gptq": ("gptq", "gptq_marlin", "auto_gptq", "moe_wna16"),
}


def model_dtype(model: Model, deployment: VllmDeployment) -> str:
    """The dtype of activations and of unquantized weights. vLLM never serves float32 unasked."""
    has_bfloat16 = deployment.gpu.has_bfloat16
    asked = deployment.options.dtype
    if asked == "bfloat16" and not has_bfloat16:
        raise Refused(f"The {deployment.gpu.name} has no bfloat16. Use --dtype float16.")
    return asked or ("bfloat16" if has_bfloat16 and model.dtype != "float16" else "float16")


def stored_quantization(model: Model, deployment: VllmDeployment) -> Quantization | None:
    """The checkpoint's, if this release recognizes it."""
    sign = model.quantization.only_sign if model.quantization else None
    is_missed = sign and sign not in deployment.release.support.modelopt_signs
    return None if is_missed else model.quantization


def format_warnings(model: Model, deployment: VllmDeployment) -> Iterator[str]:
    if model.quantization and not stored_quantization(model, deployment):
        yield (
            f"The checkpoint names no quant_method, so vLLM {deployment.release} ignores its "
            'format and builds the model in 16 bits. Add "quant_method": "modelopt" to its '
            "quantization_config or hf_quant_config.json."
        )


def quantization_of(model: Model, deployment: VllmDeployment) -> Quantization | None:
    asked, release = deployment.options.quantization, deployment.release
    stored = stored_quantization(model, deployment)
    if asked is None or (stored and asked in _NAMES_OF_METHOD[stored.method]):
        return stored
    # ModelOpt's `override_quantization_method` looks only at the checkpoint, and replaces the flag.
    if stored and stored.method == "modelopt" and asked in ("fp4", "nvfp4", "fp8"):
        return stored
    known = {*_ONLINE_SCHEMES, *(name for names in _NAMES_OF_METHOD.values() for name in names)}
    if asked not in known or (asked == "mxfp4" and not stored):
        hint = did_you_mean(asked, known - {asked})
        raise UnsupportedError(
            f"moemem cannot size --quantization {asked!r:.40}.{hint} "
            f"While loading it can apply {', '.join(_ONLINE_SCHEMES)}."
        )
    if stored:
        raise Refused(f"--quantization {asked} does not match the checkpoint's {stored.method}.")
    if asked not in _ONLINE_SCHEMES:
        raise Refused(f"--quantization {asked} needs a checkpoint in that format; this is 16-bit.")
    if asked not in release.weights.online_schemes:
        raise Refused(f"vLLM {release} cannot apply --quantization {asked} while loading.")
    return _online(asked)


@cache
def _online(name: str) -> Quantization:
    scheme, kept = _ONLINE_SCHEMES[name], Patterns(["indexer.wk"], name, loose=True)
    return Quantization(ONLINE, scheme, scheme, exceptions=((kept, None),))
