"""Measured beside predicted, tensor by tensor."""

from collections.abc import Iterator

from moemem.api.verify_results import BackendCheck, Comparison, ModelCheck, Verification
from moemem.report.text import table

_NAMES = {"transformers": "transformers", "vllm": "vLLM"}
_PROVES = {
    "transformers": "transformers proves gating, widths and scales, but not what vLLM allocates.",
    "vllm": "vLLM proves what the installed release creates on the rank, before any repacking.",
}
_HEADERS = ("Layer", "Tensor", "Shape", "Predicted", "Measured", "Difference", "Allocated")


def render(result: Verification) -> str:
    sections = [section for model in result.models for section in _model(model)]
    return "\n\n".join([*sections, "\n".join(_footer(result))])


def _model(model: ModelCheck) -> Iterator[str]:
    title = f"{model.model}, {model.layout}, rank {model.rank} ({model.origin})"
    if assumed := model.assumed_quantization:
        title += f"\nIts weights are not quantized, so it is checked with --quantization {assumed}."
    yield title
    for check in model.checks:
        yield "\n".join(_check(check))


def _check(check: BackendCheck) -> Iterator[str]:
    backend = f"{_NAMES[check.backend]} {check.backend_version}"
    if check.total is None:
        yield f"{backend}: {check.status.replace('_', ' ')}. {' '.join(check.notes)}"
        return
    verdict = "matches" if check.status == "matches" else "DIFFERS from"
    yield f"{backend} ({', '.join(check.methods)}) {verdict} the prediction for vLLM {check.engine_version}."

    rows = [
        (
            _span(layer.indices) if tensor is layer.tensors[0] else "",
            tensor.name,
            _shape(tensor.measured_shape),
            *_sizes(tensor),
        )
        for layer in check.layers
        for tensor in layer.tensors
    ]
    count = sum(len(layer.indices) for layer in check.layers)
    rows.append(("", "total", f"{count} of {check.moe_layers} layers", *_sizes(check.total)))
    columns = len(_HEADERS) - (check.total.allocated_bytes is None)
    yield table(_HEADERS[:columns], (row[:columns] for row in rows), "lllrrrr"[:columns])
    if check.total.reserved_bytes is not None:
        yield f"The allocator reserved {check.total.reserved_bytes:,} bytes for them."
    yield from dict.fromkeys(
        f"{tensor.name} differs: predicted {_shape(tensor.predicted_shape)}, measured {_shape(tensor.measured_shape)}."
        for layer in check.layers
        for tensor in layer.tensors
        if tensor.difference_bytes
    )
    yield from check.notes


def _footer(result: Verification) -> Iterator[str]:
    used = {check.backend for model in result.models for check in model.checks if check.total}
    if used and result.gpu:
        yield f"Measured on {result.gpu}, in bytes requested of torch's allocator."
    elif used:
        yield "Compared on the meta device, in bytes: nothing was allocated. --gpu measures."
    yield from (text for backend, text in _PROVES.items() if backend in used)
    yield {0: "Passed.", 1: "FAILED.", 2: "Not verified: no back end could check a model."}[
        result.exit_status
    ]


def _sizes(item: Comparison) -> tuple[str, ...]:
    difference = f"{item.difference_bytes:+,}" if item.difference_bytes else "0"
    allocated = f"{item.allocated_bytes or 0:,}"
    return f"{item.predicted_bytes:,}", f"{item.measured_bytes:,}", difference, allocated


def _shape(shape: tuple[int, ...] | None) -> str:
    return "none" if shape is None else "×".join(map(str, shape))


def _span(indices: tuple[int, ...]) -> str:
    first, last = indices[0], indices[-1]
    return str(first) if first == last else f"{first}..{last}, each"
