"""A model's blocks as one release builds them, where that departs from the checkpoint."""

from dataclasses import replace
from functools import lru_cache

from moemem.engines.vllm.architectures import Trait, traits_of
from moemem.engines.vllm.deployment import VllmDeployment
from moemem.engines.vllm.precision import model_dtype, quantization_of
from moemem.model.blocks.base import Block, Layer
from moemem.model.blocks.feed_forward import Experts, Router
from moemem.model.description import Model
from moemem.model.speculation import Speculation, own_draft_layers
from moemem.model.tensors import MODEL_DTYPE

_CHANGE_MIXERS = frozenset(
    {Trait.INDEXER_ON_EVERY_LAYER, Trait.KEEPS_STATES_NARROW, Trait.MISREADS_LINEAR_HEADS}
)
_CHANGE_BLOCKS = _CHANGE_MIXERS | {
    Trait.BFLOAT16_ROUTERS,
    Trait.FLOAT32_ROUTERS,
    Trait.KEEPS_NARROW_EXPERTS,
    Trait.NAMES_EXPERTS_W1,
    Trait.QUANTIZES_ROUTERS,
}


def as_built(model: Model, deployment: VllmDeployment) -> Model:
    """With the draft layers that are loaded."""
    traits = traits_of(model, deployment.release) & _CHANGE_BLOCKS
    if deployment.options.trust_remote_code:
        traits -= {Trait.MISREADS_LINEAR_HEADS}
    if Trait.BFLOAT16_ROUTERS in traits and not _routes_in_bfloat16(model, deployment):
        traits -= {Trait.BFLOAT16_ROUTERS}
    return _as_built(model, traits, deployment.speculation)


def _routes_in_bfloat16(model: Model, deployment: VllmDeployment) -> bool:
    stored = quantization_of(model, deployment)
    scheme = stored.experts if stored else None
    is_nvfp4 = scheme is not None and (scheme.method, scheme.element) == ("modelopt", "nvfp4")
    return model_dtype(model, deployment) == "bfloat16" and (stored is None or is_nvfp4)


@lru_cache(maxsize=16)
def _as_built(model: Model, traits: frozenset[Trait], speculation: Speculation | None) -> Model:
    if (drafts := own_draft_layers(speculation, model)) is not model.draft_layers:
        model = replace(model, draft_layers=drafts)
    if not (traits or _has_targets(model)):
        return model

    def built(layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
        each = {
            layer: tuple(_built(block, model, traits) for block in layer) for layer in {*layers}
        }
        return tuple(each[layer] for layer in layers)

    return replace(model, layers=built(model.layers), draft_layers=built(model.draft_layers))


def _has_targets(model: Model) -> bool:
    return model.quantization is not None and model.quantization.method == "compressed-tensors"


def _built(block: Block, model: Model, traits: frozenset[Trait]) -> Block:
    match block:
        case Experts():
            return _experts(block, model, traits)
        case Router() if Trait.QUANTIZES_ROUTERS in traits:
            return replace(block, quantizable=True)
        case Router() if Trait.FLOAT32_ROUTERS in traits:
            return replace(block, dtype="float32")
        case Router() if Trait.BFLOAT16_ROUTERS in traits:
            return replace(block, dtype=MODEL_DTYPE)
    return _mixer(block, model, traits) if traits & _CHANGE_MIXERS else block


def _mixer(block: Block, model: Model, traits: frozenset[Trait]) -> Block:
    from moemem.model.blocks.latent import LatentAttention  # `estimate` should start fast
    from moemem.model.blocks.recurrent import DeltaAttention, Mamba2

    latent = next(model.blocks(LatentAttention), None)
    match block:
        case LatentAttention() if latent and Trait.INDEXER_ON_EVERY_LAYER in traits:
            return replace(block, indexer=latent.indexer)
        case DeltaAttention() if latent and Trait.MISREADS_LINEAR_HEADS in traits:
            return replace(block, head_dim=latent.rope_dim)
        case Mamba2() if Trait.KEEPS_STATES_NARROW in traits:
            return replace(block, state_dtype=MODEL_DTYPE)
    return block


def _experts(block: Experts, model: Model, traits: frozenset[Trait]) -> Experts:
    if Trait.KEEPS_NARROW_EXPERTS in traits:
        block = replace(block, min_shard_width=1)
    if _has_targets(model):  # (compressed_tensors_moe.py)
        names = ("w1",) if Trait.NAMES_EXPERTS_W1 in traits else ("gate_proj", "up_proj")
        block = replace(block, matrices=names)
    return block
