"""`audit` in the terminal."""

import shlex
from collections.abc import Iterator

from moemem.api.audit_results import AuditResult, Comparison
from moemem.api.fit_results import FitResult
from moemem.report.fit import VERDICTS, explain, gib, span
from moemem.report.text import paragraph, table


def render(result: AuditResult) -> str:
    sections = [_heading(result)]
    if result.terms:
        sections.append(_terms(result))
    sections.append("\n".join(paragraph(text, "  ") for text in _outcome(result)))
    if result.prediction:
        sections.append("\n".join(_prediction(result, result.prediction)))
    return "\n\n".join(sections)


def _heading(result: AuditResult) -> str:
    fit = result.prediction
    where = f" on {fit.gpu}, {fit.layout}" if fit else ""
    lines = [
        fit.model if fit else result.model or "An unnamed model",
        f"vLLM {result.engine_version or 'of an unknown version'}{where}",
    ]
    if result.flags:
        lines.append(paragraph(f"From the log: {shlex.join(result.flags)}", "  "))
    return "\n".join(lines)


def _terms(result: AuditResult) -> str:
    def row(term: Comparison) -> tuple[str, ...]:
        if not term.predicted:
            return term.label, gib(term.logged_bytes), "", "", ""
        mark = "" if term.within_range else "outside"
        return (
            term.label,
            gib(term.logged_bytes),
            gib(term.predicted.bytes),
            span(term.predicted),
            mark,
        )

    headers = ("GiB on one GPU", "Logged", "Predicted", "Range", "")
    columns = len(headers) if any(term.predicted for term in result.terms) else 2
    rows = [row(term)[:columns] for term in result.terms]
    return table(headers[:columns], rows, "lrrrl"[:columns])


def _outcome(result: AuditResult) -> Iterator[str]:
    if result.failure:
        yield f"The start failed. {result.failure.explanation}"
        yield f"vLLM: {result.failure.message}"
    elif result.outcome == "unfinished":
        yield "The log ends before the start does, with no error."
    else:
        tokens = result.measured.kv_cache_tokens
        yield f"It started, with {tokens:,} tokens of KV cache." if tokens else "It started."


def _prediction(result: AuditResult, fit: FitResult) -> Iterator[str]:
    agreement = "agrees" if result.matches else f"differs in {' and '.join(result.differences)}"
    yield f"Predicted: {VERDICTS[fit.verdict].lower()}. The log {agreement}."
    if result.outcome != "started" or fit.verdict != "tight":
        yield from (paragraph(explain(failure)) for failure in fit.failures)
    if result.outcome != "started":
        for number, remedy in enumerate(fit.remedies, 1):
            yield paragraph(f"{number}. {remedy.summary}: {shlex.join(remedy.flags)}", "   ")
