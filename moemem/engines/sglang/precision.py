"""The dtypes and the quantization that a deployment gives a model."""

from moemem.engines.sglang.deployment import SglangDeployment
from moemem.errors import Refused, UnsupportedError
from moemem.hardware import SM100
from moemem.model.blocks.compressed import CompressedAttention
from moemem.model.blocks.latent import LatentAttention
from moemem.model.description import Model
from moemem.model.quantization import ONLINE, Quantization, fp8

# The values of --quantization that only name what a checkpoint already is.
_NAMES_OF_METHOD = {
    "fp8": ("fp8", "mxfp8"),
    "modelopt": ("modelopt", "modelopt_fp4", "modelopt_fp8", "modelopt_mixed", "mxfp8"),
    "mxfp4": ("mxfp4",),
    "compressed-tensors": ("compressed-tensors", "w8a8_fp8", "w8a8_int8"),
    "awq": ("awq", "awq_marlin", "moe_wna16"),
    "gptq": ("gptq", "gptq_marlin", "moe_wna16"),
}
_ONLINE_FP8 = Quantization(ONLINE, fp8(ONLINE), fp8(ONLINE))
_DTYPE_NAMES = {"half": "float16", "float": "float32", "bf16": "bfloat16"}


def model_dtype(model: Model, deployment: SglangDeployment) -> str:
    if not deployment.gpu.has_bfloat16:
        return "float16"
    if asked := deployment.args.dtype:
        return _DTYPE_NAMES.get(asked, asked)
    return "float16" if model.dtype == "float32" else model.dtype


def quantization_of(model: Model, deployment: SglangDeployment) -> Quantization | None:
    asked, stored = deployment.args.quantization, model.quantization
    if asked is None or (stored and asked in _NAMES_OF_METHOD.get(stored.method, (stored.method,))):
        return stored
    if not stored and asked in ("fp8", "unquant"):
        return _ONLINE_FP8 if asked == "fp8" else None
    if stored and any(asked in names for names in _NAMES_OF_METHOD.values()):
        raise Refused(f"--quantization {asked} does not match the checkpoint's {stored.method}.")
    raise UnsupportedError(
        f"moemem cannot size --quantization {asked} for this checkpoint. "
        "While SGLang loads a 16-bit one, moemem can apply fp8."
    )


def kv_dtype(model: Model, deployment: SglangDeployment) -> str:
    if asked := deployment.args.kv_cache_dtype:
        return _DTYPE_NAMES.get(asked, asked)
    if any(block.sparse for block in model.blocks(LatentAttention)):
        return "fp8_e4m3" if deployment.gpu.generation >= SM100 else "bfloat16"
    stored = model.quantization
    asks_for_fp8 = stored and stored.method == "modelopt" and stored.kv_dtype == "fp8"
    is_fp8 = asks_for_fp8 or model.has(CompressedAttention)
    return "fp8_e4m3" if is_fp8 else model_dtype(model, deployment)
