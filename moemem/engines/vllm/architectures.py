"""Where a release's code for one architecture departs from the common rules."""

from enum import StrEnum, auto
from functools import cache

from moemem.data import bundled_toml
from moemem.engines.vllm.names import has
from moemem.engines.vllm.releases import Release, Version, span_of
from moemem.model.description import Model


class Trait(StrEnum):
    LEFT_TO_TRANSFORMERS = auto()  # with experts that vLLM neither splits nor quantizes
    TIED_HEAD_BREAKS_PIPELINE = auto()
    EMBEDDING_ON_EVERY_STAGE = auto()
    HEAD_ON_EVERY_STAGE = auto()
    # With TP, DP and EP together, each rank runs its own tokens through whole MLPs.
    COPIES_SHARED_EXPERTS = auto()
    COPIES_DENSE_MLP = auto()
    COPIES_ENCODER_MLPS = auto()  # at any TP
    NEVER_COPIES_KV_HEADS = auto()
    KEEPS_NARROW_EXPERTS = auto()  # ignores the least width that the model asks for
    INDEXER_ON_EVERY_LAYER = auto()  # also on those that reuse another's choice
    NEEDS_FP8_CACHE_FLAG = auto()
    NO_ROTARY_TABLE = auto()  # it runs in transformers' modules, which compute angles as they go
    RUNS_UNCOMPILED = auto()  # its CUDA graphs break around attention, without torch.compile
    ATTENDS_WITHIN_IMAGES = auto()  # in both directions, so a step must hold a whole one
    PROFILES_NO_CONTEXT_CHUNK = auto()  # its own MLA layer allocates nothing in a dummy run
    LORA_FUSES_GATE_AND_UP = auto()
    DECODES_BY_DIFFUSION = auto()
    KEEPS_STATES_NARROW = auto()  # in the model's dtype, whatever the config asks for
    QUANTIZES_ROUTERS = auto()
    FLOAT32_ROUTERS = auto()
    BFLOAT16_ROUTERS = auto()  # in a BF16 or ModelOpt NVFP4 model
    COPIES_PACKED_GATES = auto()  # DeltaNet's `in_proj_ba`, under AWQ, GPTQ and AutoRound
    NAMES_EXPERTS_W1 = auto()  # when it looks them up among compressed-tensors' targets
    # Unless it may run the checkpoint's config class, it takes transformers', whose `head_dim` is
    # the rotary part's. Linear attention is then too narrow for the checkpoint.
    MISREADS_LINEAR_HEADS = auto()


def traits_of(model: Model, release: Release) -> frozenset[Trait]:
    """A wrapper has its language model's too."""
    return _traits(model.architecture, release) | _traits(model.inner_architecture, release)


def span_of_trait(model: Model, trait: Trait) -> tuple[Version, Version | None]:
    spans = bundled_toml("vllm/architectures")[trait]
    return next(span_of(span) for span, names in spans.items() if model.architecture in names)


def length_limits(model: Model, release: Release) -> tuple[int | None, int | None]:
    """The default `--max-model-len` and the largest allowed. None where the config names none."""
    by_yarn = model.yarn_length if release.weights.yarn_sets_length else None
    limit = by_yarn or model.max_length
    return model.short_length or limit, limit


@cache
def _traits(architecture: str | None, release: Release) -> frozenset[Trait]:
    listed = frozenset(
        Trait(trait)
        for trait, spans in bundled_toml("vllm/architectures").items()
        for span, names in spans.items()
        if architecture in names and release.within(span)
    )
    if architecture and has(architecture, release.version, "in_transformers"):
        return listed | {Trait.NO_ROTARY_TABLE}
    return listed
