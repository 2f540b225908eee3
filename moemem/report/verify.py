"""Measured beside predicted, tensor by tensor."""

from collections.abc import Iterator, Sequence

from moemem.report import Banner, Cell, Heading, Marked, Report, ReportBlock, Table, audit, strong
from moemem.report.budget import gib
from moemem.report.forward import forward_blocks
from moemem.results import ENGINE_TITLES
from moemem.results.verify import (
    BackendCheck,
    Choice,
    ModelCheck,
    SizeCheck,
    StartCheck,
    Total,
    VerifyResult,
    engine_of,
)

_PROVES = {
    "transformers": "transformers proves gating, widths and scales, but not what vLLM allocates.",
} | {
    name: f"{title} proves what the installed release creates, before any repacking."
    for name, title in ENGINE_TITLES.items()
}
_VERDICTS = (
    Banner("Passed.", "good"),
    Banner("FAILED.", "bad"),
    Banner("Not verified.", "warn", ["There is a model that no back end could check."]),
)


def render(result: VerifyResult) -> Report:
    starts = [audit.render(model.engine) for model in result.models if model.engine]
    return Report(
        Heading(f"{_word(result.gpu is not None)} beside predicted", [*_method(result)]),
        evidence=[block for model in result.models for block in _model(model)],
        conclusion=[_VERDICTS[result.exit_status]],
        appendix=[block for start in starts for block in start.appendix],
    )


def _model(model: ModelCheck) -> Iterator[ReportBlock]:
    if model.engine:
        # An audit lists the flags that it took from the log. Here none was.
        report = audit.render(model.engine.model_copy(update={"flags": ()}))
        evidence = [*report.evidence, *_start(model.start, model.rank)] if model.start else []
        yield from report._replace(evidence=evidence).for_a_terminal()
        return
    lines = [f"Source: {model.origin}"]
    if assumed := model.assumed_quantization:
        lines.append(f"Its weights are not quantized, so --quantization {assumed} is assumed.")
    yield Heading(f"{model.model}, {model.layout}, rank {model.rank}", lines)
    for check in model.checks:
        yield from _check(check)
    if model.forward:
        yield from forward_blocks(model.forward)


def _start(start: StartCheck, rank: int | None) -> Iterator[ReportBlock]:
    def row(choice: Choice) -> tuple[Cell, ...]:
        agrees = choice.predicted in (None, choice.chosen)
        mark = "" if agrees else Marked("differs", "warn")
        return choice.label, str(choice.chosen), str(choice.predicted or ""), mark

    if start.choices:
        yield Table(("Setting", "Chosen", "Predicted", ""), [*map(row, start.choices)], "llll")
    if start.peers == "stand_ins":
        yield (
            f"Rank {rank} ran alone, with stand-ins for its peers. Not measured, and left out of "
            f"the prediction above: {'; '.join(start.unmeasured)}. `fit` expects them to take "
            f"{gib(start.unmeasured_kv_bytes)} GiB from this KV cache."
        )


def _check(check: BackendCheck) -> Iterator[ReportBlock]:
    backend = f"{ENGINE_TITLES.get(check.backend, check.backend)} {check.backend_version}"
    engine = ENGINE_TITLES[engine_of(check.backend)]
    prediction = f"the prediction for {engine} {check.engine_version}"
    if check.total is None:
        lead = (
            f"Refused, by {prediction}"
            if check.status == "refused"
            else f"{backend} cannot check it"
        )
        yield f"{lead}: {' '.join(check.notes)}"
        return
    yield f"{backend} {'matches' if check.status == 'matches' else 'DIFFERS from'} {prediction}."
    yield _table(check, check.total)
    differences = dict.fromkeys(
        f"{tensor.name} differs: predicted {_shape(tensor.predicted_shape)}, "
        f"built {_shape(tensor.measured_shape)}."
        for layer in check.layers
        for tensor in layer.tensors
        if tensor.difference_bytes
    )
    reserved = check.total.reserved_bytes
    built = f"Built by {', '.join(check.methods)}"
    built += f"; {reserved:,} bytes reserved." if reserved else "."
    yield from differences
    yield " ".join([built, *check.notes])


def _table(check: BackendCheck, total: Total) -> Table:
    rows: list[Sequence[Cell]] = []
    for layer in check.layers:
        first, *others = layer.indices
        title = f"Layer {first} and {len(others)} alike" if others else f"Layer {first}"
        rows.append(strong(title, "", "", "", ""))
        rows += [(f"- {tensor.name}", *_sizes(tensor)) for tensor in layer.tensors]
    count = sum(len(layer.indices) for layer in check.layers)
    rows.append((*strong(f"Total, {count} of {check.moe_layers}"), *_sizes(total)))
    was_allocated = total.allocated_bytes is not None
    headers = ["Tensor", "Predicted", _word(was_allocated), "Difference"]
    headers += ["Allocated"] if was_allocated else []
    return Table(headers, [row[: len(headers)] for row in rows], "lrrrr"[: len(headers)])


def _word(was_allocated: bool) -> str:
    return "Measured" if was_allocated else "Built"


def _method(result: VerifyResult) -> Iterator[str]:
    used = {check.backend for model in result.models for check in model.checks if check.total}
    if used and result.gpu:
        yield f"Measured on {result.gpu}, in bytes requested of torch's allocator."
    elif used:
        yield "Compared on the meta device, in bytes: nothing was allocated. --gpu measures."
    yield from (text for backend, text in _PROVES.items() if backend in used)


def _sizes(item: SizeCheck) -> tuple[Cell, ...]:
    difference = Marked(f"{item.difference_bytes:+,}", "bad") if item.difference_bytes else "0"
    allocated = f"{item.allocated_bytes or 0:,}"
    return f"{item.predicted_bytes:,}", f"{item.measured_bytes:,}", difference, allocated


def _shape(shape: tuple[int, ...] | None) -> str:
    return "none" if shape is None else " × ".join(map(str, shape))
