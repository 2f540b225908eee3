"""`estimate` in the terminal."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby

from moemem.api.estimate_results import EstimateResult, MoeLayer, Weights
from moemem.report.text import paragraph, table
from moemem.units import human_bytes

COMPONENTS = {
    "routed_experts": "Routed experts",
    "expert_padding": "Padding in the experts",
    "doubled_w13": "Doubled w13 (a vLLM fault)",
    "shared_experts": "Shared experts",
    "routers": "Routers",
    "attention": "Attention",
    "recurrent": "Mamba and linear attention",
    "dense_mlp": "Dense MLPs",
    "embedding": "Embedding",
    "lm_head": "LM head",
    "norms": "Norms",
    "vision": "Vision encoder",
    "draft": "Multi-token prediction",
    "other": "Other",
}
_MOST_RUNS = 4


def render(result: EstimateResult, *, per_layer: bool = False) -> str:
    gpu = f"{result.gpu} (assumed: see --gpu)" if result.gpu_assumed else result.gpu
    rank = f", rank {result.rank}" if result.layout != "TP1" and result.rank is not None else ""
    sections = [
        f"{result.model}\n"
        + paragraph(f"{result.architecture}, from {result.source}")
        + f"\nvLLM {result.engine_version} on {gpu}, {result.layout}{rank}"
    ]
    if not result.weights:
        return "\n\n".join([*sections, _refusal(result)])
    groups = [[layer] for layer in result.layers] if per_layer else alike(result.layers)
    return "\n\n".join([*sections, *map(_layers, groups), _components(result, result.weights)])


def alike(layers: Sequence[MoeLayer]) -> list[list[MoeLayer]]:
    groups: dict[object, list[MoeLayer]] = {}
    for layer in layers:
        groups.setdefault((layer.tensors, layer.kernel), []).append(layer)
    return list(groups.values())


def indices(layers: Sequence[MoeLayer]) -> str:
    """Such as "3-60", or "1, 3, 6, ..., 51"."""
    runs = [
        [layer.index for _, layer in run]
        for _, run in groupby(enumerate(layers), key=lambda pair: pair[1].index - pair[0])
    ]
    words = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join([*words[:3], "...", words[-1]] if len(words) > _MOST_RUNS else words)


def _refusal(result: EstimateResult) -> str:
    lines = [paragraph(f"Refused: {result.refused}")]
    if result.nearest_layouts:
        lines += ["", "The nearest layouts that vLLM accepts:"]
        lines += [f"  {_short(flags)}" for flags in result.nearest_layouts]
    return "\n".join(lines)


def _short(flags: Sequence[str]) -> str:
    short = {f"--{kind}-parallel-size": f"-{kind[0]}p" for kind in ("tensor", "data", "pipeline")}
    return shlex.join(short.get(word, word) for word in flags)


def _layers(layers: Sequence[MoeLayer]) -> str:
    layer, count = layers[0], len(layers)
    title = f"{count} MoE layers ({indices(layers)})" if count > 1 else f"MoE layer {layer.index}"
    share = f"{layer.experts} of " if layer.experts != layer.total_experts else ""
    notes = [
        f"{title}: {share}{layer.total_experts} experts, {layer.format}, {layer.kernel} kernel",
        f"{'Gated' if layer.gated else 'Non-gated'}: {layer.gating_evidence}",
    ]
    if layer.padding:
        notes.append(f"Padded for this kernel: {layer.padding}")
    headers = ("Tensor", "Shape", "Dtype", "Bytes a layer", "")
    return "\n".join([*map(paragraph, notes), table(headers, _tensor_rows(layer), "lllrr")])


def _tensor_rows(layer: MoeLayer) -> Iterator[tuple[str, ...]]:
    named = [(tensor.name, tensor) for tensor in layer.tensors]
    for name, tensor in named + ([("router", layer.router)] if layer.router else []):
        shape = " × ".join(map(str, tensor.shape))
        yield name, shape, tensor.dtype, f"{tensor.bytes:,}", human_bytes(tensor.bytes)


def _components(result: EstimateResult, weights: Weights) -> str:
    sizes = [(COMPONENTS[name], size) for name, size in weights.components.items()]
    rows = [(name, f"{size:,}", human_bytes(size)) for name, size in sizes]
    rows.append(("Total", f"{weights.parameter_bytes:,}", human_bytes(weights.parameter_bytes)))
    loaded = (
        f"Once loaded they take {human_bytes(weights.resident_bytes)} of the GPU's "
        f"{human_bytes(result.gpu_memory_bytes)}. `moemem fit` adds the rest."
    )
    return f"{table(('Weights on one GPU', 'Bytes', ''), rows, 'lrr')}\n{paragraph(loaded)}"
