"""The bytes that one layer caches on one rank: for a token, or for a sequence's state."""

from moemem.budget.entries import element_bytes, in_fp8, state_elements
from moemem.engines.vllm.deployment import VllmDeployment
from moemem.engines.vllm.settings import Settings
from moemem.hardware import SM100, SM120
from moemem.model.blocks.attention import Attention
from moemem.model.blocks.latent import Indexer, LatentAttention
from moemem.model.blocks.recurrent import Recurrent
from moemem.model.tensors import MODEL_DTYPE
from moemem.units import FLOAT32, FP8, HALF

# The elements that share a scale in each cache format (v1/kv_cache_interface.py, 0.35).
_NVFP4_GROUP, _MXFP4_GROUP = 16, 32


def packs_sparse_latents(deployment: VllmDeployment, settings: Settings) -> bool:
    """`fp8_ds_mla`, which FlashMLA makes of `fp8`, and SM120's back end of any dtype."""
    generation, dtype = deployment.gpu.generation, settings.kv_cache_dtype
    flash_mla = generation != SM100 or deployment.options.attention_backend == "flashmla_sparse"
    return generation == SM120 or dtype == "fp8_ds_mla" or (flash_mla and dtype.startswith("fp8"))


def token_bytes(
    block: Attention | LatentAttention, deployment: VllmDeployment, settings: Settings
) -> int:
    dtype = settings.kv_cache_dtype
    if isinstance(block, Attention):
        heads = max(1, block.kv_heads // deployment.layout.tp)
        elements = block.head_dim + block.value_dim
        if dtype == "nvfp4":
            return heads * _in_fp4(elements, _NVFP4_GROUP)
        key_and_value_scales = 2 * FLOAT32 if dtype.endswith("per_token_head") else 0
        return heads * (elements * element_bytes(dtype) + key_and_value_scales)
    if block.cached_width:
        return block.cached_width * element_bytes(dtype)
    if block.sparse and dtype == "nvfp4_ds_mla":
        return _in_fp4(block.kv_rank, _NVFP4_GROUP) + block.rope_dim * FP8
    if block.sparse and packs_sparse_latents(deployment, settings):
        return in_fp8(block.kv_rank) + block.rope_dim * HALF
    return (block.kv_rank + block.rope_dim) * element_bytes(dtype)


def index_key_bytes(indexer: Indexer, deployment: VllmDeployment) -> int:
    if deployment.options.indexer_kv_dtype == "mxfp4":
        return _in_fp4(indexer.head_dim, _MXFP4_GROUP)
    return in_fp8(indexer.head_dim)


def state_bytes(
    block: Recurrent, hidden_size: int, deployment: VllmDeployment, settings: Settings
) -> int:
    """One sequence's convolution window and recurrent state (layers/mamba/mamba_utils.py)."""
    options, tp = deployment.options, deployment.layout.tp
    channels, state, dtype = state_elements(block, hidden_size, tp)
    window = channels * (block.conv_kernel - 1 + settings.num_speculative_tokens)
    window_bytes = window * element_bytes(options.mamba_cache_dtype or settings.dtype)
    return (window_bytes + state * state_element_bytes(dtype, deployment, settings)) // tp


def state_element_bytes(declared: str, deployment: VllmDeployment, settings: Settings) -> int:
    options = deployment.options
    default = options.mamba_cache_dtype or settings.dtype if declared == MODEL_DTYPE else declared
    return element_bytes(options.mamba_ssm_cache_dtype or default)


def _in_fp4(elements: int, group: int) -> int:
    return elements // 2 + elements // group * FP8
