"""Show a forward pass: peaks beside their predictions, then the padded-route check."""

from collections.abc import Iterator

from moemem.report import Cell, Heading, Marked, ReportBlock, Table
from moemem.results import ENGINE_TITLES
from moemem.results.forward import Forward, ForwardCheck, WorkspaceCheck

_UNITS = "The workspace in bytes. Padding is the part of it that is kept for filler rows."


def forward_blocks(forward: Forward) -> Iterator[ReportBlock]:
    for check in forward.checks:
        maker = ENGINE_TITLES.get(check.layer, check.layer)
        layer = f"{maker} {check.version}'s layer ({check.kernel})"
        outcome = "passed" if check.passed else "FAILED"
        yield Heading(f"Forward pass through {layer}: {outcome}", [_UNITS])
        yield _workspaces(check)
        padding = [
            (each.routing, Marked(", ".join(each.faults), "bad") if each.faults else "sound")
            for each in check.padding
        ]
        yield Table(("Padded routes", "Result"), padding, "ll")


def _workspaces(check: ForwardCheck) -> Table:
    demand = f"within {check.tolerance:.0%}" if check.tolerance else "exact"
    rows = [_workspace_row(workspace, demand) for workspace in check.workspaces]
    align = "".join("l" if header in ("Routing", "Result") else "r" for header in rows[0])
    return Table([*rows[0]], [[*row.values()] for row in rows], align)


def _workspace_row(check: WorkspaceCheck, demand: str) -> dict[str, Cell]:
    row: dict[str, Cell] = {"Tokens": f"{check.tokens:,}", "Routing": check.routing}
    if check.filler_rows is not None:
        row |= {"Align": str(check.alignment), "Filler": f"{check.filler_rows:,}"}
    return row | {
        "Predicted": f"{check.predicted_bytes:,}",
        "Padding": f"{check.padding_bytes:,}",
        "Measured": f"{check.measured_bytes:,}",
        "Result": demand if check.matches else Marked(f"NOT {demand}", "bad"),
    }
