"""SGLang's releases: the rules in force at each, and how each treats an architecture."""

from enum import StrEnum, auto
from functools import cache
from typing import NamedTuple

from moemem.data import bundled_toml
from moemem.engines.versions import Version, in_force, read_version
from moemem.errors import InputError, UnsupportedError

RELEASES = [
    Version(*map(int, each.split("."))) for each in bundled_toml("sglang/flags")["releases"]
]
OLDEST, NEWEST = RELEASES[0], RELEASES[-1]


class Rules(NamedTuple):
    """model_specs/sglang/rules.toml says what each means."""

    card_defaults: list[list[int]]
    graphs_follow_requests: str
    mla_prefill_graph_tokens: int
    divides_before_fraction: bool
    least_free_gib_for_prefill_graphs: int
    reserves_for_images: bool
    doubles_ungated_w13: bool
    gated_nvfp4_tile: int
    refines_fp8_blocks: bool
    skips_reused_index_keys: bool
    windows_any_architecture: bool
    pads_compressed_pages: bool
    pools_index_keys: bool
    marlin_keeps_swizzled_scales: bool
    indexer_on_every_layer: bool
    mla_has_prefill_graphs: bool
    pipeline_has_prefill_graphs: bool
    verifies_without_states: bool


class Quirk(StrEnum):
    """model_specs/sglang/architectures.toml says what each means."""

    COMPARED = auto()
    RENAMED = auto()
    FUSES_SHARED_EXPERT = auto()
    FUSES_AS_DEEPSEEK = auto()
    FUSES_ANY_FORMAT = auto()
    FUSES_BESIDE_EP = auto()
    HAS_WINDOW_POOL = auto()
    NO_PIPELINE = auto()
    EMBEDDING_ON_EVERY_STAGE = auto()
    HEAD_ON_EVERY_STAGE = auto()
    VISION_ON_FIRST_STAGE = auto()
    POOLS_FOR_EVERY_LAYER = auto()
    KEEPS_TIED_HEAD = auto()
    IGNORES_ATTENTION_DP = auto()
    REFUSES_ATTENTION_DP = auto()
    PADS_VISION_HEADS = auto()
    VISION_ON_REQUEST = auto()
    VISION_DEPTH_UNREAD = auto()
    VISION_WIDTH_UNREAD = auto()
    LANGUAGE_MODEL_ONLY = auto()
    KEEPS_IMAGES_ON_HOPPER = auto()
    MULTIMODAL_PREFILL_GRAPHS = auto()
    NO_PREFILL_GRAPHS = auto()
    DROPS_PREFILL_GRAPHS = auto()
    NO_PREFILL_GRAPHS_ON_SM100 = auto()
    PAGES_OF_128 = auto()
    PAGES_OF_128_ON_SM100 = auto()
    UNPAGED_ON_SM100 = auto()
    NO_EXTRA_STATE_BUFFER = auto()
    LAZY_STATE_BUFFER = auto()
    SMALL_STATE_POOL = auto()
    DRAFT_POOL_UNCOUNTED = auto()
    LOADS_ALL_DRAFT_LAYERS = auto()


def find_version(text: str | None) -> Version:
    """The release that a user names; the newest known when they name none."""
    version = NEWEST if text is None else read_version(text)
    if version is None:
        raise InputError(f"{text!r:.60} is not an SGLang version. Write it as in {NEWEST}.")
    if version < OLDEST:
        raise UnsupportedError(f"SGLang {version} is too old: moemem knows {OLDEST} and later.")
    if version[:2] > RELEASES[-2][:2] and version < NEWEST._replace(minor=0, patch=0):
        raise InputError(f"There is no SGLang {version}. Is it a version of vLLM?")
    return version


@cache
def rules_of(version: Version) -> Rules:
    return Rules(**in_force(bundled_toml("sglang/rules")["release"], version))


@cache
def quirks_of(architecture: str, version: Version) -> frozenset[Quirk]:
    return frozenset(
        Quirk(quirk)
        for quirk, spans in bundled_toml("sglang/architectures").items()
        for span, names in spans.items()
        if architecture in names.split() and version.within(span)
    )


def releases_serving(architecture: str) -> str | None:
    """The span of those that have code of their own for it."""
    spans = bundled_toml("sglang/models")["architectures"]["names"].items()
    return next((span for span, names in spans if architecture in names.split()), None)
