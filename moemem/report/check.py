"""The report of `check`."""

from collections.abc import Iterator

from moemem.report import Banner, Cell, Heading, Marked, Report, ReportBlock, Table
from moemem.report.budget import gib
from moemem.report.fit import VERDICTS, explain
from moemem.results.check import CheckedDeployment, CheckOutcome, CheckResult, Movement

_VERDICTS = VERDICTS | {"error": Marked("Not checked", "bad")}


def render(result: CheckResult) -> Report:
    headers = ("Deployment", "Verdict", "GPU", "Layout", "Engine", "KV GiB", "All requests")
    rows = [_row(deployment) for deployment in result.deployments]
    notes = [block for deployment in result.deployments for block in _notes(deployment)]
    passed = sum(deployment.verdict == "fits" for deployment in result.deployments)
    return Report(
        evidence=[Table(headers, rows, "lllllrr"), *notes, *_passed_over(result)],
        conclusion=[
            Banner(f"{passed} of {len(rows)} deployments fit.", _VERDICTS[result.verdict].tone)
        ],
    )


def _row(deployment: CheckedDeployment) -> tuple[Cell, ...]:
    fit = deployment.fit
    place = (fit.gpu, fit.layout, f"{fit.engine_title} {fit.engine_version}") if fit else ("",) * 3
    kv = fit and fit.kv_cache
    room = (gib(max(0, kv.bytes)), f"{kv.requests * fit.replicas:,.1f}") if fit and kv else ("", "")
    return deployment.name, _VERDICTS[deployment.verdict], *place, *room


def _notes(deployment: CheckedDeployment) -> Iterator[ReportBlock]:
    before, lines = deployment.before, []
    if reasons := _reasons(deployment):
        lines += [f"{_VERDICTS[deployment.verdict].text}. {reasons[0]}", *reasons[1:]]
    if deployment.sharing:
        lines.append(deployment.sharing)
    if deployment.fit and deployment.fit.remedies:
        lines.append(f"Remedy: {deployment.fit.remedies[0].summary}.")
    if before and (deployment.changes or before.verdict != deployment.verdict):
        lines.append(f"Before: {_dated(before)}. After: {_dated(deployment)}.")
    if lines:
        yield Heading(f"{deployment.name} ({deployment.file})", lines)
    if deployment.changes:
        rows = [_change(change) for change in deployment.changes]
        yield Table(("What moves", "Before", "After", "Change"), rows, "lrrr")


def _reasons(outcome: CheckOutcome) -> list[str]:
    """With each shortfall, without which the likeliest figures of a tight one read as a pass."""
    failures = outcome.fit.failures if outcome.fit else ()
    if failures and failures[0].message == outcome.reason:
        return [*map(explain, failures)]
    return [outcome.reason] if outcome.reason else []


def _passed_over(result: CheckResult) -> Iterator[ReportBlock]:
    if result.passed_over:
        names = [f"{each.name} ({each.file})" for each in result.passed_over]
        yield Heading("Passed over, as they ask for GPUs but show no model server", names)


def _dated(outcome: CheckOutcome) -> str:
    version = f" on {outcome.fit.engine_version}" if outcome.fit else ""
    return _VERDICTS[outcome.verdict].text.lower() + version


def _change(change: Movement) -> tuple[str, ...]:
    if not change.is_bytes:
        return change.label, str(change.before), str(change.after), ""
    before, after = int(change.before), int(change.after)
    difference = ("+" if after > before else "") + gib(after - before)
    return change.label, f"{gib(before)} GiB", f"{gib(after)} GiB", difference
