"""The report of `plan`."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice

from moemem.report import Banner, Commands, Heading, Point, Report, ReportBlock, Scatter, Table
from moemem.report.budget import gib, whole_budget
from moemem.report.commands import checkpoint_blocks, head_note, on_cards
from moemem.report.fit import explain
from moemem.report.speed import rough, speed_sentences, typical
from moemem.results.fit import FitResult
from moemem.results.plan import NearestMiss, Plan, PlanResult
from moemem.results.words import DTYPE_NAMES
from moemem.units import counted

_CLASSES = {"nvlink": "NVLink nodes", "pcie": "PCIe cards", "standalone": "Standalone"}
_CARDS_SHOWN = {"nvlink": 8, "pcie": 3, "standalone": 1, None: 10}
_MOST_COMMANDS = 4  # with more plans than this, a terminal gets only the first one's


def render(result: PlanResult, first: FitResult | None = None) -> Report:
    """`first` is the fit of one server of the first plan."""
    title = Heading(result.model, [_wanted(result)])
    misses = [_miss(miss) for miss in result.nearest_misses]
    checkpoints = [*checkpoint_blocks(result.other_checkpoints)]
    if not result.plans:
        nothing = Banner(
            f"Nothing fits on up to {counted(result.most_gpus, 'GPU')}.", "bad", misses
        )
        return Report(title, conclusion=[nothing, *checkpoints])
    best, shown = result.plans[0], _shown(result.plans)
    others = [plan for plan in result.plans if plan not in shown]
    spelled_out = result.plans if len(result.plans) <= _MOST_COMMANDS else [best]
    return Report(
        title,
        evidence=[
            *_tables(shown),
            _notes(result, shown, len(spelled_out)),
            *misses,
            *map(_commands, spelled_out[1:]),
            *checkpoints,
        ],
        conclusion=[
            _verdict(best),
            _commands(best),
            *head_note([*spelled_out, *result.other_checkpoints]),
        ],
        appendix=[
            *_plot(result.plans, result.max_tpot_ms),
            *([Heading("The other cards")] if others else ()),
            *_tables(others),
            *((Heading("The other commands"),) if len(spelled_out) < len(result.plans) else ()),
            *map(_commands, result.plans[len(spelled_out) :]),
            *(whole_budget(first, f"The budget on each {best.gpu}") if first else ()),
        ],
    )


def _wanted(result: PlanResult) -> str:
    length = counted(result.max_model_len, "token")
    load = f"{counted(result.concurrency, 'request')} of {length} at once"
    if result.input_len:
        load = typical(result.concurrency, result.input_len, result.output_len)
        load += f" at once, context {result.max_model_len:,}"
    if result.max_tpot_ms:
        load += f", at most {result.max_tpot_ms:g} ms per output token"
    return f"{result.engine_title} {result.engine_version}, {load}"


def _cards(plan: Plan | NearestMiss) -> str:
    return f"{plan.gpus} × {plan.gpu}"


def _layout(plan: Plan) -> str:
    layout = plan.changes[0] if plan.changes else plan.layout
    return f"{plan.copies} × {layout}" if plan.copies > 1 else layout


def _how(plan: Plan | NearestMiss) -> str:
    layout, *settings = plan.changes
    copies = f"{plan.copies} copies of " if plan.copies > 1 else ""
    return f"{copies}{layout}" + (f" ({', '.join(settings)})" if settings else "")


def _group(plan: Plan) -> str | None:
    """Priced plans are one ranking, whatever their cards."""
    return None if plan.cost_per_hour else plan.card_class


def _shown(plans: Sequence[Plan]) -> list[Plan]:
    if len(plans) <= _CARDS_SHOWN[None]:
        return [*plans]
    return [
        plan
        for group, members in groupby(plans, _group)
        for _, of_card in islice(groupby(members, lambda plan: plan.gpu), _CARDS_SHOWN[group])
        for plan in of_card
    ]


def _tables(plans: Sequence[Plan]) -> Iterator[Table]:
    for group, members in groupby(plans, _group):
        rows = [_row(plan, _CLASSES.get(group or "", "GPUs")) for plan in members]
        cells = [[*row.values()] for row in rows]
        yield Table([*rows[0]], cells, "lrll" + "r" * (len(rows[0]) - 4))


def _row(plan: Plan, cards_header: str) -> dict[str, str]:
    row = {
        cards_header: _cards(plan),
        "Nodes": str(plan.nodes),
        "Layout": _layout(plan),
        "KV": DTYPE_NAMES.get(plan.kv_cache_dtype, plan.kv_cache_dtype.partition("_")[0].upper()),
    }
    if not (plan.speed and plan.cost_per_hour):
        row["Holds"] = f"{plan.requests:,.0f}" if plan.requests >= 10 else f"{plan.requests:.1f}"
    if plan.speed:
        row["TPOT"] = rough(plan.speed.tpot_ms) + ("?" if plan.speed.unmeasured else " ")
        row["Tokens/s"] = rough(plan.speed.output_tokens_per_second)
    else:
        row["Spare GiB"] = gib(plan.headroom_bytes)
    if plan.cost_per_hour:
        row["An hour"] = f"{plan.cost_per_hour:,.2f}"
    if plan.cost_per_million_tokens:
        row["1M out"] = f"{plan.cost_per_million_tokens:,.2f}"
    return row


def _notes(result: PlanResult, shown: Sequence[Plan], spelled_out: int) -> str:
    columns = {name for plan in shown for name in _row(plan, "")}
    notes = {
        "Holds is how many such requests fit in the KV caches at once.": "Holds" in columns,
        "Spare is the KV cache on one GPU beyond what your requests need. Add --input-len and "
        "--output-len to see speed.": "Spare GiB" in columns,
        "TPOT is a rough estimate of the ms per output token.": "TPOT" in columns,
        "A ? marks a set-up whose speed was never measured.": any(
            plan.speed and plan.speed.unmeasured for plan in shown
        ),
        "1M out is the cost of a million output tokens, with their prompts.": "1M out" in columns,
        "A card's second row is the fastest layout on as many GPUs.": any(
            plan.choice == "fastest" for plan in shown
        ),
        f"--html and --json have all {len(result.plans)} plans, with their commands.": (
            spelled_out < len(result.plans)
        ),
    }
    return " ".join(note for note, holds in notes.items() if holds)


def _verdict(plan: Plan) -> Banner:
    lines = [f"It runs as {_how(plan) if plan.changes else plan.layout}."]
    if plan.speed:
        lines.append(" ".join(speed_sentences(plan.speed)))
    word = "cheapest" if plan.cost_per_hour else "first choice"
    return Banner(f"The {word} is {_cards(plan)}.", "good", lines)


def _commands(plan: Plan) -> Commands:
    where = on_cards(plan.gpus, plan.gpu, plan.copies, _layout(plan), plan)
    return Commands(f"On {where}:", plan.commands or [plan.command])


def _miss(miss: NearestMiss) -> str:
    if not miss.changes:
        return f"On the {miss.gpu}: {explain(miss.failure) if miss.failure else ''}"
    cause = f"It takes about {rough(miss.tpot_ms or 0)} ms per output token."
    if miss.failure:
        cause = ("" if miss.failure.certain else "It is tight. ") + explain(miss.failure)
    enough = f" {miss.needed_gpus} of them would do." if miss.needed_gpus else ""
    return f"The nearest miss is {_cards(miss)}, as {_how(miss)}. {cause}{enough}"


def _plot(plans: Sequence[Plan], max_tpot_ms: float | None) -> Iterator[ReportBlock]:
    def label(plan: Plan) -> str:
        return _cards(plan) + (", fastest" if plan.choice == "fastest" else "")

    priced = [plan for plan in plans if plan.cost_per_hour]
    points = [
        Point(plan.cost_per_hour or plan.gpus, plan.speed.tpot_ms, label(plan), _layout(plan))
        for plan in priced or plans
        if plan.speed
    ]
    if len(points) > 1:
        title, axis = ("cost", "Cost an hour") if priced else ("GPUs", "GPUs")
        asked = (f"Asked for: at most {max_tpot_ms:g}", max_tpot_ms) if max_tpot_ms else None
        yield Scatter(
            f"Speed against {title}", axis, "Milliseconds per output token", points, asked
        )
