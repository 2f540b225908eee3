"""One GPU's budget, as the reports of `fit`, `plan` and `verify --engine` show it."""

from collections.abc import Iterator, Sequence

from moemem.report import Bar, Cell, Curve, Heading, Keyed, ReportBlock, Table, strong
from moemem.report.estimate import components, layer_tables
from moemem.results.fit import BudgetTerm, FitResult, KvCache, Range
from moemem.results.words import ENGINE_WORDS
from moemem.units import GIB

_WEIGHTS = Keyed("Weights", "weights")
_WORKING = Keyed("Working memory", "working")
_CACHE = Keyed("KV cache", "cache")
_MISSING = Keyed("KV lacking", "missing")
_OUTSIDE = Keyed("Outside the limit", "outside")
_SMALL_BYTES = GIB // 5  # terms that are surely below this share one row
_SHORT_OF_KV = ("request_too_long", "state_blocks", "concurrency")


def gib(size: int) -> str:
    return f"{size / GIB:,.2f}"


def span(amount: Range) -> str:
    low, high = gib(amount.low_bytes), gib(amount.high_bytes)
    return "" if low == high else f"{low} to {high}"


def budget_bar(fit: FitResult, kv: KvCache) -> Bar:
    lacking = [f.shortfall_bytes for f in fit.failures if f.certain and f.cause in _SHORT_OF_KV]
    parts = [
        *((_key(term), term.bytes) for term in fit.terms if term.charged),
        (_CACHE, kv.bytes),
        *((_MISSING, size) for size in lacking),
        *((_key(term), term.bytes) for term in fit.terms if not term.charged),
    ]
    limit = fit.limit_bytes or 0
    return Bar(
        [(key, size) for key, size in parts if size > 0],
        limit=(f"{fit.engine_title}'s limit, {gib(limit)} GiB", limit),
        end=(f"{fit.gpu}, {gib(fit.total_bytes)} GiB", fit.total_bytes),
    )


def budget_table(fit: FitResult, kv: KvCache, title: str = "", all_terms: bool = False) -> Table:
    def rows_of(terms: list[BudgetTerm]) -> Iterator[Sequence[Cell]]:
        small = [] if all_terms else [term for term in terms if _is_small(term)]
        for term in (term for term in terms if term not in small):
            yield Keyed(term.label, _key(term).series), gib(term.bytes), span(term), term.kind
        if (size := gib(sum(term.bytes for term in small))) != gib(0):
            label = small[0].label if len(small) == 1 else f"{len(small)} small terms"
            yield Keyed(label, _key(small[-1]).series), size, "", ""

    cache = Range(**{end: max(0, getattr(kv, end)) for end in Range.model_fields})
    limit = f"= {fit.engine_title}'s limit"
    if not fit.unused_bytes and any(term.name == "margin" for term in fit.terms):
        limit += " (free, less margin)"  # and so not the utilization times the GPU
    over = Keyed("Less: over the limit", "missing"), gib(kv.bytes), "", ""
    unused = fit.unused_bytes or 0
    rest = Keyed("Unused", "unused") if unused > 0 else Keyed("Less: over the GPU", "missing")
    rows = [
        *rows_of([term for term in fit.terms if term.charged]),
        (Keyed("KV cache and state", "cache"), gib(cache.bytes), span(cache), "the rest"),
        *([over] if kv.bytes < 0 else []),
        strong(limit, gib(fit.limit_bytes or 0), "", ""),
        *rows_of([term for term in fit.terms if not term.charged]),
        *([(rest, gib(unused), "", "")] if gib(abs(unused)) != gib(0) else []),
        strong("= The GPU", gib(fit.total_bytes), "", ""),
    ]
    return Table(("On one GPU", "GiB", "Range", "Basis"), rows, "lrrl", title)


def _is_small(term: BudgetTerm) -> bool:
    return max(-term.low_bytes, term.high_bytes) < _SMALL_BYTES


def whole_budget(fit: FitResult, title: str) -> Iterator[ReportBlock]:
    """For a report that is about something else."""
    if kv := fit.kv_cache:
        yield from (Heading(title), budget_bar(fit, kv), budget_table(fit, kv))
        yield from details(fit)


def details(fit: FitResult) -> Iterator[ReportBlock]:
    yield from _capacity(fit)
    if fit.weights:
        yield components(fit.weights, fit.engine_title)
    yield from layer_tables(fit.layers)


def _key(term: BudgetTerm) -> Keyed:
    if not term.charged:
        return _OUTSIDE
    return _WEIGHTS if term.is_weights else _WORKING


def _capacity(fit: FitResult) -> Iterator[ReportBlock]:
    points = [(c.context, c.requests, c.low_requests, c.high_requests) for c in fit.capacity]
    if not (fit.settings and any(each.requests for each in fit.capacity)):
        return
    where = " in each replica" if fit.replicas > 1 else ""
    limit = ENGINE_WORDS[fit.engine].request_limit
    note = (
        f"What the whole deployment's cache holds at once. {limit} lets "
        f"{fit.settings.max_num_seqs:,} run{where}."
    )
    if fit.verdict == "does_not_fit":
        note += " As it stands, the command does not fit."
    yield Heading("Requests held against context length", [note])
    if len(points) > 1:
        length = (fit.input_len or 0) + (fit.output_len or 0) or fit.settings.max_model_len
        asked = f"Asked for: {fit.concurrency:,}", length, fit.concurrency
        yield Curve("Tokens in each request", "Requests in all", points, asked)
    rows = [(f"{x:,}", f"{y:,.1f}", f"{low:,.1f} to {high:,.1f}") for x, y, low, high in points]
    yield Table(("Context", "Requests", "Range"), rows, "rrr")
