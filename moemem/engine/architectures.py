"""Where a release's code for one architecture departs from the common rules."""

from enum import StrEnum, auto
from functools import cache

from moemem.data import bundled_toml
from moemem.engine.versions import Release, Version, span_of
from moemem.model.description import Model


class Trait(StrEnum):
    ABSENT = auto()  # not added yet
    REMOVED = auto()
    NO_PIPELINE = auto()
    EMBEDDING_ON_EVERY_STAGE = auto()
    HEAD_ON_EVERY_STAGE = auto()
    # With TP, DP and EP together, each rank runs its own tokens through whole MLPs.
    COPIES_SHARED_EXPERTS = auto()
    COPIES_DENSE_MLP = auto()
    NEVER_COPIES_KV_HEADS = auto()
    KEEPS_NARROW_EXPERTS = auto()  # ignores the least width that the model asks for
    NO_ROTARY_TABLE = auto()  # it runs in transformers' modules, which compute angles as they go


def traits_of(model: Model, release: Release) -> frozenset[Trait]:
    return _traits(model.architecture, release)


def span_of_trait(model: Model, trait: Trait) -> tuple[Version, Version | None]:
    return span_of(bundled_toml("vllm/architectures")[model.architecture][trait])


def length_limits(model: Model, release: Release) -> tuple[int | None, int | None]:
    """The default `--max-model-len` and the largest allowed. None where the config names none."""
    by_yarn = model.yarn_length if release.rules("weights")["yarn_sets_length"] else None
    limit = by_yarn or model.max_length
    return model.short_length or limit, limit


@cache
def _traits(architecture: str, release: Release) -> frozenset[Trait]:
    spans = bundled_toml("vllm/architectures").get(architecture, {})
    return frozenset(Trait(name) for name, span in spans.items() if release.within(span))
