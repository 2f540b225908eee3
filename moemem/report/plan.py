"""`plan` in the terminal."""

from moemem.api.fit_results import Plan, PlanResult
from moemem.report.fit import gib
from moemem.report.text import paragraph, table

SHOWN = 10
HEADERS = ("", "GPUs", "Nodes", "Layout", "KV", "GiB", "Headroom", "Requests")
CAVEAT = (
    "Ranked by total memory: moemem does not predict speed. Headroom is the GiB of KV on one GPU "
    "beyond what is needed."
)


def render(result: PlanResult) -> str:
    requests = f"{result.concurrency:,} request{'s' * (result.concurrency > 1)}"
    heading = (
        f"{result.model}\n"
        f"vLLM {result.engine_version}, {requests} of {result.max_model_len:,} tokens at once"
    )
    if not result.plans:
        advice = "Try a shorter --max-model-len, or `moemem fit` for the cause."
        return f"{heading}\n\n" + paragraph(
            f"Nothing fits on up to {result.most_gpus} GPUs. {advice}"
        )
    shown = list(enumerate(result.plans[:SHOWN], 1))
    notes = [CAVEAT]
    if any(plan.nodes > 1 for _, plan in shown):
        notes.append("Across nodes, add vLLM's --nnodes flags or use Ray.")
    if len(result.plans) > SHOWN:
        notes.append(f"--json lists all {len(result.plans)}, and --gpu narrows the search.")
    rows = table(HEADERS, [(number, *row(plan)) for number, plan in shown], "rlrllrrr")
    commands = "\n".join(f"{number:>2}. {plan.command}" for number, plan in shown)
    return "\n\n".join([heading, rows, commands, paragraph(" ".join(notes))])


def row(plan: Plan) -> tuple[str, ...]:
    sizes = gib(plan.total_bytes), gib(plan.headroom_bytes), f"{plan.requests:,.1f}"
    return f"{plan.gpus} × {plan.gpu}", str(plan.nodes), plan.layout, plan.kv_cache_dtype, *sizes
