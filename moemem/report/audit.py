"""The report of `audit`."""

import shlex
from collections.abc import Iterator

from moemem.report import Banner, Cell, Commands, Heading, Marked, Report, ReportBlock, Table, Tone
from moemem.report.budget import gib, span, whole_budget
from moemem.report.fit import VERDICTS, explain
from moemem.results.audit import AuditResult, Comparison, is_inconclusive
from moemem.results.fit import FitResult


def render(result: AuditResult) -> Report:
    fit = result.prediction
    return Report(
        _title(result),
        evidence=[_terms(result)] if result.terms else [],
        conclusion=[_outcome(result), *(_prediction(result, fit) if fit else ())],
        appendix=[*whole_budget(fit, "The predicted budget")] if fit else [],
        last_line=_outcome(result)._replace(lines=()),
    )


def _title(result: AuditResult) -> Heading:
    fit = result.prediction
    where = f" on {fit.gpu}, {fit.layout}" if fit else ""
    lines = [f"{result.engine_title} {result.engine_version or 'of an unknown version'}{where}"]
    if result.flags:
        lines.append(f"From the log: {shlex.join(result.flags)}")
    return Heading(fit.model if fit else result.model or "An unnamed model", lines)


def _terms(result: AuditResult) -> Table:
    def row(term: Comparison) -> tuple[Cell, ...]:
        logged, predicted = gib(term.logged_bytes), term.predicted
        if not predicted:
            return term.label, logged, "", "", ""
        mark = "" if term.within_range else Marked("outside", "warn")
        return term.label, logged, gib(predicted.bytes), span(predicted), mark

    headers = ("GiB on one GPU", "Logged", "Predicted", "Range", "")
    columns = len(headers) if any(term.predicted for term in result.terms) else 2
    rows = [row(term)[:columns] for term in result.terms]
    return Table(headers[:columns], rows, "lrrrl"[:columns])


def _outcome(result: AuditResult) -> Banner:
    if failure := result.failure:
        return Banner(
            "The start failed.",
            "bad",
            [failure.explanation, f"{result.engine_title}: {failure.message}"],
        )
    if result.outcome == "unfinished":
        return Banner("Unfinished.", "warn", ["The log ends before the start does, with no error."])
    return Banner("It started.", "good", _room(result))


def _room(result: AuditResult) -> list[str]:
    """Requests come first: for a model with several kinds of cache, the tokens can mean nothing."""
    measured, fit = result.measured, result.prediction
    each = f" in each of {fit.replicas} replicas" if fit and fit.replicas > 1 else ""
    if measured.requests and measured.request_tokens:
        requests = f"{measured.requests:,.2f} requests of {measured.request_tokens:,} tokens"
        return [f"Its KV cache holds {requests} at once{each}."]
    tokens = measured.kv_cache_tokens
    return [f"It has {tokens:,} tokens of KV cache{each}."] if tokens else []


def _agreement(result: AuditResult) -> tuple[str, Tone]:
    if not result.matches:
        return f"differs in {' and '.join(result.differences)}", "bad"
    if is_inconclusive(result.outcome, result.failure):
        return "stops too early to confirm the verdict", "warn"
    return "agrees", "good"


def _prediction(result: AuditResult, fit: FitResult) -> Iterator[ReportBlock]:
    agreement, tone = _agreement(result)
    lines = [f"Predicted: {VERDICTS[fit.verdict].text.lower()}."]
    if result.outcome != "started" or fit.verdict != "tight":
        lines += map(explain, fit.failures)
    yield Banner(f"The log {agreement}.", tone, lines)
    if result.outcome != "started" and fit.remedies:
        yield Heading("What would fit", ["Append the flags of one of these to your command."])
        for number, remedy in enumerate(fit.remedies, 1):
            yield Commands(f"{number}. {remedy.summary}:", [shlex.join(remedy.flags)])
