"""Measured beside predicted, tensor by tensor."""

from collections.abc import Iterator

from moemem.api.verify_results import BackendCheck, Comparison, ModelCheck, Total, VerifyResult
from moemem.report import audit
from moemem.report.forward import render_forward
from moemem.report.text import paragraph, table

_NAMES = {"transformers": "transformers", "vllm": "vLLM"}
_PROVES = {
    "transformers": "transformers proves gating, widths and scales, but not what vLLM allocates.",
    "vllm": "vLLM proves what the installed release creates, before any repacking.",
}
_HEADERS = ("Tensor", "Predicted", "Measured", "Difference", "Allocated")
_ENDINGS = ("Passed.", "FAILED.", "Not verified: there is a model that no back end could check.")


def render(result: VerifyResult) -> str:
    sections = [section for model in result.models for section in _model(model)]
    return "\n\n".join([*sections, "\n".join(_footer(result))])


def _model(model: ModelCheck) -> Iterator[str]:
    if model.engine:
        yield audit.render(model.engine)
        return
    title = [f"{model.model}, {model.layout}, rank {model.rank}", f"Source: {model.origin}"]
    if assumed := model.assumed_quantization:
        title.append(f"Its weights are not quantized, so --quantization {assumed} is assumed.")
    yield "\n".join(title)
    yield from ("\n".join(_check(check)) for check in model.checks)
    if model.forward:
        yield render_forward(model.forward)


def _check(check: BackendCheck) -> Iterator[str]:
    backend = f"{_NAMES[check.backend]} {check.backend_version}"
    prediction = f"the prediction for vLLM {check.engine_version}"
    if check.total is None:
        lead = (
            f"Refused, by {prediction}"
            if check.status == "refused"
            else f"{backend} cannot check it"
        )
        yield paragraph(f"{lead}: {' '.join(check.notes)}")
        return
    yield f"{backend} {'matches' if check.status == 'matches' else 'DIFFERS from'} {prediction}."
    yield _table(check, check.total)
    differences = dict.fromkeys(
        f"{tensor.name} differs: predicted {_shape(tensor.predicted_shape)}, "
        f"measured {_shape(tensor.measured_shape)}."
        for layer in check.layers
        for tensor in layer.tensors
        if tensor.difference_bytes
    )
    reserved = check.total.reserved_bytes
    yield f"Built by {', '.join(check.methods)}" + (
        f"; {reserved:,} bytes reserved." if reserved else "."
    )
    yield from map(paragraph, (*differences, *check.notes))


def _table(check: BackendCheck, total: Total) -> str:
    rows: list[tuple[str, ...]] = []
    for layer in check.layers:
        first, *others = layer.indices
        rows.append((f"Layer {first}" + f" and {len(others)} alike" * bool(others), *[""] * 4))
        rows += [(f"- {tensor.name}", *_sizes(tensor)) for tensor in layer.tensors]
    count = sum(len(layer.indices) for layer in check.layers)
    rows.append((f"Total, {count} of {check.moe_layers}", *_sizes(total)))
    columns = len(_HEADERS) - (total.allocated_bytes is None)
    return table(_HEADERS[:columns], (row[:columns] for row in rows), "lrrrr"[:columns])


def _footer(result: VerifyResult) -> Iterator[str]:
    used = {check.backend for model in result.models for check in model.checks if check.total}
    if used and result.gpu:
        yield f"Measured on {result.gpu}, in bytes requested of torch's allocator."
    elif used:
        yield "Compared on the meta device, in bytes: nothing was allocated. --gpu measures."
    yield from (text for backend, text in _PROVES.items() if backend in used)
    yield _ENDINGS[result.exit_status]


def _sizes(item: Comparison) -> tuple[str, ...]:
    difference = f"{item.difference_bytes:+,}" if item.difference_bytes else "0"
    allocated = f"{item.allocated_bytes or 0:,}"
    return f"{item.predicted_bytes:,}", f"{item.measured_bytes:,}", difference, allocated


def _shape(shape: tuple[int, ...] | None) -> str:
    return "none" if shape is None else " × ".join(map(str, shape))
