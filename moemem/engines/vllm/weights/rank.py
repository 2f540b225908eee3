"""Which parts of a model vLLM builds on one rank."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from moemem.engines.vllm.architectures import Trait, traits_of
from moemem.engines.vllm.as_built import as_built
from moemem.engines.vllm.build import Build, build_of
from moemem.engines.vllm.deployment import VllmDeployment
from moemem.engines.vllm.precision import format_warnings
from moemem.engines.vllm.refusals import check_building
from moemem.engines.vllm.registry import code_warnings
from moemem.engines.vllm.releases import Release, Version
from moemem.engines.vllm.weights.experts import shard_experts
from moemem.engines.vllm.weights.loading import (
    check_scales,
    is_widened,
    loading_copy_bytes,
    rotary_tables,
    unabsorbed_copies,
)
from moemem.engines.vllm.weights.splits import stage_layers
from moemem.errors import UnsupportedError
from moemem.model.description import Model
from moemem.model.quantization import ONLINE
from moemem.model.tensors import FLOAT32_MATH, MODEL_DTYPE, Linear, Role
from moemem.units import human_bytes
from moemem.weights.folding import ModuleGroup, alike, fold
from moemem.weights.layout import Rank
from moemem.weights.linears import module_tensors
from moemem.weights.rank import Part, RankWeights
from moemem.weights.tensors import Tensor, tensor, total_bytes

LEAVE_OUT_VISION = " --language-model-only leaves its encoder out."
_KEEP_THEIR_LAYOUT = ("triton", "cutlass", "deep_gemm", "flashinfer_cutedsl")
_PACKED_METHODS = ("awq", "gptq", "auto-round")
_ENCODER_MLPS = ("mlp.fc1", "mlp.fc2", "linear_in", "linear_out")
_WIDEN_ROUTERS = (90, 100, 103)  # fused_moe/router/gate_linear.py


def rank_weights(model: Model, deployment: VllmDeployment, rank: Rank) -> RankWeights:
    check_building(model, deployment)
    weights = _built(as_built(model, deployment), build_of(model, deployment), rank)
    warnings = (*code_warnings(model, deployment), *format_warnings(model, deployment))
    return replace(weights, warnings=weights.warnings + warnings) if warnings else weights


def doubled_w13_fixed_in(release: Release) -> Version | None:
    return release.first_without(lambda later: later.weights.doubles_ungated_w13)


@lru_cache(maxsize=256)
def _built(model: Model, build: Build, rank: Rank) -> RankWeights:
    folded, builder = fold(model, build.quantization), _Builder(model, build, rank)
    traits = traits_of(model, build.release)
    layers = stage_layers(len(model.layers), build)[rank.pp]
    first, last = rank.pp == 0, rank.pp == build.layout.pp - 1
    drafts = folded.draft_layers if last else ()
    has_vision = build.loads_vision and (first or build.release.weights.vision_on_every_stage)
    has_head = last or Trait.HEAD_ON_EVERY_STAGE in traits
    has_embedding = first or Trait.EMBEDDING_ON_EVERY_STAGE in traits

    if build.loads_vision and model.vision and not model.vision.ends:
        raise UnsupportedError(
            f"moemem knows the language model of {model.architecture}, but not its encoder."
            + LEAVE_OUT_VISION
        )

    parts = list(builder.stack(folded.layers, layers))
    if folded.image_experts:
        parts += builder.stack(folded.image_experts, layers)
    if has_embedding or drafts or (has_head and model.tied_head):
        parts.append(builder.part(folded.embedding))
    if first:
        parts.append(builder.part(folded.inlet))
    if last:
        parts.append(builder.part(folded.outlet))
    if has_head and not model.tied_head:
        parts.append(builder.part(folded.head))
    if has_vision:
        parts += [builder.part(folded.vision_ends), *builder.stack(folded.vision_layers)]
    # A draft builds its own embedding and head, then swaps in the model's.
    swapped = 2 * total_bytes(builder.part(folded.embedding).tensors) if drafts else 0
    drafter = _Builder(model, replace(build, moe_backend=build.draft_moe_backend), rank)
    parts += [
        part._replace(is_draft=True, transient_bytes=part.transient_bytes + swapped)
        for part in drafter.stack(drafts)
    ]
    if model.unchecked:
        _check_recognized(parts, build)
    tables = rotary_tables(model, build.release, builder.dtypes)
    buffers = tuple(tensor("cos_sin_cache", Role.OTHER, *table) for table in tables)
    weights = RankWeights(rank, layers, build.dtype, tuple(parts), buffers, has_vision, len(drafts))
    if build.release.weights.keeps_ngrams_on_host:
        weights = replace(weights, host_bytes=weights.bytes_by_role[Role.NGRAM_TABLES])
    warnings = tuple(_warnings(weights, build.release))
    return replace(weights, warnings=warnings) if warnings else weights


def _warnings(weights: RankWeights, release: Release) -> Iterator[str]:
    if weights.doubled_bytes:
        yield (
            f"vLLM {release} allocates w13 at gated size for these non-gated experts, which "
            f"wastes {human_bytes(weights.doubled_bytes)} on each GPU. "
            f"vLLM {doubled_w13_fixed_in(release)} fixes it (vllm-project/vllm#44489)."
        )
    if weights.host_bytes:
        yield (
            f"The n-gram tables, {human_bytes(weights.host_bytes)} for each GPU, lie in host "
            f"memory. The GPU itself holds {human_bytes(weights.resident_bytes)} of weights."
        )


def _check_recognized(parts: Sequence[Part], build: Build) -> None:
    held = (held for part in parts for held in part.tensors)
    stray = next((tensor.name for tensor in held if tensor.role is Role.UNRECOGNIZED), None)
    if stray and (build.layout.tp * build.layout.pp > 1 or build.quantization):
        raise UnsupportedError(
            f"{stray} is part of no block that moemem knows, so it cannot say how vLLM splits or "
            "quantizes it. Such a model is weighed only without TP, PP and quantization."
            + (LEAVE_OUT_VISION if build.loads_vision else "")
        )


def _whole_roles(model: Model, build: Build) -> set[Role]:
    """The roles that every rank holds whole, though they could be split."""
    layout, traits, vision = build.layout, traits_of(model, build.release), model.vision
    splits_tokens = layout.expert_parallel and layout.tp > 1 and layout.dp > 1
    falls_back = vision and vision.whole_if_heads_do_not_split and vision.heads % layout.tp
    whole = {
        Role.SHARED_EXPERTS: splits_tokens and Trait.COPIES_SHARED_EXPERTS in traits,
        Role.DENSE_MLP: splits_tokens and Trait.COPIES_DENSE_MLP in traits,
        Role.VISION: falls_back or build.mm_encoder_tp_mode == "data",
    }
    return {role for role, is_whole in whole.items() if is_whole}


def _whole_modules(model: Model, build: Build) -> tuple[str, ...]:
    """The same for single modules, by the ends of their names."""
    traits = traits_of(model, build.release)
    is_packed = build.quantization and build.quantization.method in _PACKED_METHODS
    gates = ("in_proj_ba",) if is_packed and Trait.COPIES_PACKED_GATES in traits else ()
    return gates + (_ENCODER_MLPS if Trait.COPIES_ENCODER_MLPS in traits else ())


class _Builder:
    def __init__(self, model: Model, build: Build, rank: Rank) -> None:
        self.model, self.build, self.rank = model, build, rank
        widens = build.release.weights.widens_routers and build.capability in _WIDEN_ROUTERS
        self.dtypes = {MODEL_DTYPE: build.dtype, FLOAT32_MATH: build.dtype if widens else "float32"}
        self.whole_roles = _whole_roles(model, build)
        self.whole_modules = _whole_modules(model, build)

    def stack(self, groups: Sequence[ModuleGroup], indices: range | None = None) -> Iterator[Part]:
        return (self.part(group, members) for group, members in alike(groups, indices).items())

    def part(self, group: ModuleGroup, indices: tuple[int, ...] = (0,)) -> Part:
        created = loaded = self._tensors(group, marlin=False)
        if not self.build.has_fp8:
            loaded = self._tensors(group, marlin=True)
        if self.build.release.weights.keeps_ngrams_on_host:
            loaded = tuple(held for held in loaded if held.role is not Role.NGRAM_TABLES)
        loaded += unabsorbed_copies(group, self.build.layout.tp, self.build.dtype)
        online = any(scheme and scheme.method == ONLINE for _, scheme in group.modules)
        transient = loading_copy_bytes(created) if online else 0
        shard = None
        if group.experts:
            shard = shard_experts(*group.experts, self.model.hidden_size, self.build, self.rank)
            created, loaded = created + shard.tensors, loaded + shard.loaded
            if shard.scheme and shard.scheme.method == ONLINE:
                transient += loading_copy_bytes(shard.tensors)
            if shard.kernel not in _KEEP_THEIR_LAYOUT or shard.loaded != shard.tensors:
                transient += total_bytes(shard.loaded)
        return Part(group.name, indices, created, loaded, shard, transient)

    def _tensors(self, group: ModuleGroup, *, marlin: bool) -> tuple[Tensor, ...]:
        tensors: list[Tensor] = []
        release = self.build.release
        for module, stored_as in group.modules:
            is_whole = module.role in self.whole_roles or module.name.endswith(self.whole_modules)
            tp = 1 if is_whole else self.build.layout.tp
            scheme = None if is_widened(module, stored_as, release) else stored_as
            if scheme and isinstance(module, Linear):
                check_scales(module, scheme, tp, release)
            tensors += module_tensors(module, scheme, tp, self.dtypes, marlin=marlin)
        return tuple(tensors)
