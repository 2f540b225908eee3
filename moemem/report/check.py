"""`check` in the terminal."""

from collections.abc import Iterator

from moemem.api.check_results import Change, CheckedDeployment, CheckResult, Outcome
from moemem.report.fit import VERDICTS, gib
from moemem.report.text import paragraph, table

_VERDICTS = VERDICTS | {"error": "Not checked"}


def render(result: CheckResult) -> str:
    headers = ("Deployment", "GPU", "Layout", "vLLM", "KV GiB", "Requests", "Verdict")
    rows = [_row(deployment) for deployment in result.deployments]
    notes = ("\n".join(_notes(deployment)) for deployment in result.deployments)
    passed = sum(deployment.verdict == "fits" for deployment in result.deployments)
    summary = f"{passed} of {len(rows)} fit."
    return "\n\n".join([table(headers, rows, "llllrrl"), *filter(None, notes), summary])


def _row(deployment: CheckedDeployment) -> tuple[str, ...]:
    fit = deployment.fit
    place = (fit.gpu, fit.layout, fit.engine_version) if fit else ("", "", "")
    kv = fit and fit.kv_cache
    room = (gib(kv.bytes), f"{kv.requests * fit.replicas:,.1f}") if fit and kv else ("", "")
    return deployment.name, *place, *room, _VERDICTS[deployment.verdict]


def _notes(deployment: CheckedDeployment) -> Iterator[str]:
    before = deployment.before
    has_moved = before and (deployment.changes or before.verdict != deployment.verdict)
    if not (deployment.reason or has_moved):
        return
    yield f"{deployment.name} ({deployment.file})"
    if deployment.reason:
        yield paragraph(f"  {_VERDICTS[deployment.verdict]}. {deployment.reason}", "  ")
    if deployment.fit and deployment.fit.remedies:
        yield paragraph(f"  Remedy: {deployment.fit.remedies[0].summary}.", "  ")
    if before and has_moved:
        yield f"  {_dated(before)} -> {_dated(deployment)}"
        yield from map(_change, deployment.changes)


def _dated(outcome: Outcome) -> str:
    version = f" on {outcome.fit.engine_version}" if outcome.fit else ""
    return _VERDICTS[outcome.verdict] + version


def _change(change: Change) -> str:
    if change.is_bytes:
        return f"    {change.label}: {gib(int(change.before))} -> {gib(int(change.after))} GiB"
    return f"    {change.label}: {change.before} -> {change.after}"
