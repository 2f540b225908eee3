"""Show a forward pass: peaks beside their predictions, then the padded-route check."""

from moemem.api.forward_results import Forward, ForwardCheck, WorkspaceCheck
from moemem.report.text import table

_NAMES = {"moemem": "moemem", "vllm": "vLLM"}


def render_forward(forward: Forward) -> str:
    return "\n\n".join(map(_render_check, forward.checks))


def _render_check(check: ForwardCheck) -> str:
    demand = f"within {check.tolerance:.0%}" if check.tolerance else "exact"
    title = f"Forward pass through {_NAMES[check.layer]} {check.version}'s layer ({check.kernel})"
    rows = [_workspace_row(workspace, demand) for workspace in check.workspaces]
    headers = list(rows[0])
    align = "".join("l" if header in ("Routing", "Result") else "r" for header in headers)
    padding = [(each.routing, ", ".join(each.faults) or "sound") for each in check.padding]
    return "\n\n".join(
        [
            f"{title}: {'passed' if check.passed else 'FAILED'}",
            table(headers, (list(row.values()) for row in rows), align),
            table(["Padded routes", "Result"], padding, "ll"),
        ]
    )


def _workspace_row(check: WorkspaceCheck, demand: str) -> dict[str, str]:
    row = {"Tokens": f"{check.tokens:,}", "Routing": check.routing}
    if check.filler_rows is not None:
        row |= {"Aligned to": str(check.alignment), "Filler rows": f"{check.filler_rows:,}"}
    return row | {
        "Predicted bytes": f"{check.predicted_bytes:,}",
        "For padding": f"{check.padding_bytes:,}",
        "Measured bytes": f"{check.measured_bytes:,}",
        "Result": demand if check.matches else f"NOT {demand}",
    }
