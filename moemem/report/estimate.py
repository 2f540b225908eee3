"""The report of `estimate`."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby

from moemem.report import Banner, Commands, Heading, Report, ReportBlock, Table, strong
from moemem.results.estimate import EstimateResult, MoeLayer, Weights
from moemem.units import human_bytes

COMPONENTS = {
    "routed_experts": "Routed experts",
    "expert_padding": "Padding in the experts",
    "doubled_w13": "Doubled w13 (a {engine} fault)",
    "shared_experts": "Shared experts",
    "routers": "Routers",
    "attention": "Attention",
    "recurrent": "Mamba and linear attention",
    "dense_mlp": "Dense MLPs",
    "embedding": "Embedding",
    "ngram_tables": "N-gram tables",
    "lm_head": "LM head",
    "norms": "Norms",
    "vision": "Vision encoder",
    "draft": "Multi-token prediction",
    "other": "Other",
    "unrecognized": "Unrecognized tensors",
}
_MOST_RUNS = 4


def render(result: EstimateResult, *, per_layer: bool = False) -> Report:
    gpu = f"{result.gpu} (assumed: see --gpu)" if result.gpu_assumed else result.gpu
    engine = result.engine_title
    lines = (
        f"{result.architecture}, from {result.source}",
        f"{engine} {result.engine_version} on {gpu}, {place(result.layout, result.rank)}",
    )
    title = Heading(result.model, lines)
    if not result.weights:
        return Report(title, conclusion=[*_refusal(result)])
    loaded = (
        f"Once loaded, the weights take {human_bytes(result.weights.resident_bytes)} of the GPU's "
        f"{human_bytes(result.gpu_memory_bytes)}."
    )
    return Report(
        title,
        evidence=[*layer_tables(result.layers, per_layer=per_layer)],
        conclusion=[
            components(result.weights, engine),
            f"{loaded} `moemem fit` adds the rest.",
        ],
    )


def place(layout: str, rank: int | None) -> str:
    return layout if layout == "TP1" or rank is None else f"{layout}, rank {rank}"


def layer_tables(layers: Sequence[MoeLayer], *, per_layer: bool = False) -> Iterator[ReportBlock]:
    headers = ("Tensor", "Shape", "Dtype", "Bytes a layer", "")
    for group in [[layer] for layer in layers] if per_layer else _alike(layers):
        yield _layers_heading(group)
        yield Table(headers, [*_tensor_rows(group[0])], "lllrr")


def components(weights: Weights, engine: str) -> Table:
    def row(label: str, size: int) -> tuple[str, ...]:
        return label, f"{size:,}", human_bytes(size)

    rows = [
        row(COMPONENTS[name].format(engine=engine), size)
        for name, size in weights.components.items()
    ]
    total = strong(*row("Total", weights.parameter_bytes))
    return Table(("Weights on one GPU", "Bytes", ""), [*rows, total], "lrr", "The weights")


def _alike(layers: Sequence[MoeLayer]) -> list[list[MoeLayer]]:
    groups: dict[object, list[MoeLayer]] = {}
    for layer in layers:
        groups.setdefault((layer.tensors, layer.kernel), []).append(layer)
    return list(groups.values())


def _indices(layers: Sequence[MoeLayer]) -> str:
    """Such as "3-60", or "1, 3, 6, ..., 51"."""
    runs = [
        [layer.index for _, layer in run]
        for _, run in groupby(enumerate(layers), key=lambda pair: pair[1].index - pair[0])
    ]
    words = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join([*words[:3], "...", words[-1]] if len(words) > _MOST_RUNS else words)


def _refusal(result: EstimateResult) -> Iterator[ReportBlock]:
    yield Banner("Refused.", "bad", [result.refused or ""])
    if result.nearest_layouts:
        yield Commands(
            f"The nearest layouts that {result.engine_title} accepts, as flags to append:",
            [*map(_short, result.nearest_layouts)],
        )


def _short(flags: Sequence[str]) -> str:
    short = {f"--{kind}-parallel-size": f"-{kind[0]}p" for kind in ("tensor", "data", "pipeline")}
    return shlex.join(short.get(word, word) for word in flags)


def _layers_heading(layers: Sequence[MoeLayer]) -> Heading:
    layer, count = layers[0], len(layers)
    title = f"{count} MoE layers ({_indices(layers)})" if count > 1 else f"MoE layer {layer.index}"
    share = f"{layer.experts} of " if layer.experts != layer.total_experts else ""
    notes = [f"{'Gated' if layer.gated else 'Non-gated'}: {layer.gating_evidence}"]
    if layer.padding:
        notes.append(f"Padded for this kernel: {layer.padding}")
    experts = f"{share}{layer.total_experts} experts, {layer.format}, {layer.kernel} kernel"
    return Heading(f"{title}: {experts}", notes)


def _tensor_rows(layer: MoeLayer) -> Iterator[tuple[str, ...]]:
    named = [(tensor.name, tensor) for tensor in layer.tensors]
    for name, tensor in named + ([("router", layer.router)] if layer.router else []):
        shape = " × ".join(map(str, tensor.shape))
        yield name, shape, tensor.dtype, f"{tensor.bytes:,}", human_bytes(tensor.bytes)
