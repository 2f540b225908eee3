"""`fit` in the terminal."""

from collections.abc import Iterator

from moemem.api.fit_results import BudgetTerm, EngineSettings, Failure, FitResult, KvCache, Range
from moemem.report.text import paragraph, table
from moemem.units import GIB, human_bytes

VERDICTS = {"fits": "Fits", "tight": "Tight", "does_not_fit": "Does not fit", "refused": "Refused"}


def render(result: FitResult) -> str:
    sections = [_heading(result)]
    if result.settings and result.kv_cache:
        sections += [_budget(result, result.kv_cache)]
    return "\n\n".join([*sections, _verdict(result), *_remedies(result)])


def gib(size: int) -> str:
    return f"{size / GIB:,.2f}"


def span(amount: Range) -> str:
    low, high = gib(amount.low_bytes), gib(amount.high_bytes)
    return "" if low == high else f"{low} to {high}"


def capacity(result: FitResult, settings: EngineSettings, kv: KvCache) -> str:
    replicas = f" in each of {result.replicas} replicas" if result.replicas > 1 else ""
    return (
        f"KV cache ({kv.dtype}): {kv.tokens:,} tokens, or {kv.requests:,.1f} requests of "
        f"{settings.max_model_len:,} tokens at once{replicas}. The longest context that starts is "
        f"about {kv.longest_context:,} tokens."
    )


def explain(failure: Failure) -> str:
    if not failure.shortfall_bytes:
        return failure.message
    size = human_bytes(failure.shortfall_bytes)
    short = f"Short by {size}." if failure.certain else f"At worst it is {size} short."
    return f"{failure.message} {short}"


def _heading(result: FitResult) -> str:
    rank = f", rank {result.rank}" if result.layout != "TP1" and result.rank is not None else ""
    kernels = " and ".join(dict.fromkeys(layer.kernel for layer in result.layers))
    lines = [
        result.model,
        f"vLLM {result.engine_version} on {result.gpu}, {result.layout}{rank}"
        + (f", {kernels} MoE back end" if kernels else ""),
    ]
    if settings := result.settings:
        lines.append(
            f"Context {settings.max_model_len:,}, batch {settings.max_num_batched_tokens:,} "
            f"tokens, {settings.max_num_seqs:,} sequences, "
            f"utilization {settings.gpu_memory_utilization}"
        )
    return "\n".join(lines)


def _budget(result: FitResult, kv: KvCache) -> str:
    def row(term: BudgetTerm) -> tuple[str, ...]:
        return (
            term.label,
            gib(term.bytes),
            span(term),
            "bound" if term.name == "unsized" else term.kind,
        )

    rows = [
        *(row(term) for term in result.terms if term.charged),
        ("KV cache and state", gib(kv.bytes), span(kv), ""),
        ("= vLLM's limit", gib(result.limit_bytes or 0), "", ""),
        *(row(term) for term in result.terms if not term.charged),
        ("Unused", gib(result.unused_bytes or 0), "", ""),
        ("= The GPU", gib(result.total_bytes), "", ""),
    ]
    return table(("On one GPU", "GiB", "Range", ""), rows, "lrrl")


def _verdict(result: FitResult) -> str:
    reasons = [explain(failure) for failure in result.failures]
    if result.settings and result.kv_cache and result.verdict != "does_not_fit":
        reasons.append(capacity(result, result.settings, result.kv_cache))
    reasons[0] = f"{VERDICTS[result.verdict]}. {reasons[0]}"
    return "\n".join(map(paragraph, reasons))


def _remedies(result: FitResult) -> Iterator[str]:
    if result.failures and not result.remedies:
        yield "Nothing that was tried fits on this kind of GPU. `moemem plan` tries the others."
    for number, remedy in enumerate(result.remedies, 1):
        holds = f"{human_bytes(remedy.kv_cache_bytes)} of KV, {remedy.requests:,.1f} requests"
        yield paragraph(f"{number}. {remedy.summary}: {holds}", "   ") + f"\n   {remedy.command}"
