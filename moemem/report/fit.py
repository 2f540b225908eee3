"""The report of `fit`."""

from collections.abc import Iterator

from moemem.report import Banner, Commands, Heading, Marked, Report, ReportBlock
from moemem.report.budget import budget_bar, budget_table, details
from moemem.report.commands import checkpoint_blocks, head_note
from moemem.report.estimate import place
from moemem.report.speed import speed_sentences, typical
from moemem.results.fit import ClosestStart, EngineSettings, FitResult, KvCache, PredictedFailure
from moemem.results.words import ENGINE_WORDS
from moemem.units import counted, human_bytes

VERDICTS = {
    "fits": Marked("Fits", "good"),
    "tight": Marked("Tight", "warn"),
    "does_not_fit": Marked("Does not fit", "bad"),
    "refused": Marked("Refused", "bad"),
}


def render(result: FitResult, all_terms: bool = False) -> Report:
    title, kv = _title(result), result.kv_cache
    if not kv:
        conclusion = [_verdict(result), *_remedies(result)]
        return Report(title, conclusion=conclusion, last_line=_last_line(result))
    return Report(
        title,
        evidence=[
            budget_table(result, kv, "The budget", all_terms),
            *_evidence(result.closest_start),
        ],
        conclusion=[_verdict(result), budget_bar(result, kv), *_remedies(result)],
        appendix=[*details(result)],
        last_line=_last_line(result),
    )


def explain(failure: PredictedFailure) -> str:
    if not failure.shortfall_bytes:
        return failure.message
    size = human_bytes(failure.shortfall_bytes)
    short = f"Short by {size}." if failure.certain else f"At worst it is {size} short."
    if failure.certain and failure.cause == "loading":  # the budget's table lacks more than this
        short = f"Short by {size} for loading alone."
    return f"{failure.message} {short}"


def _title(result: FitResult) -> Heading:
    kernels = " and ".join(dict.fromkeys(layer.kernel for layer in result.layers))
    engine = f"{result.engine_title} {result.engine_version}"
    lines = [
        f"{engine} on {result.gpu}, {place(result.layout, result.rank)}"
        + (f", {kernels} MoE back end" if kernels else ""),
    ]
    if settings := result.settings:
        words = ENGINE_WORDS[result.engine]
        lines.append(
            f"Context {settings.max_model_len:,}, "
            f"{words.batch} {counted(settings.max_num_batched_tokens, 'token')}, "
            f"{counted(settings.max_num_seqs, words.request)}, "
            f"{words.utilization} {settings.gpu_memory_utilization}"
        )
    return Heading(result.model, lines)


def _evidence(closest: ClosestStart | None) -> Iterator[str]:
    if closest:
        start = "The closest recorded start" + (
            ", of a lone rank," if closest.stand_in_peers else ""
        )
        others = ", ".join(f"{aspect} ({had})" for aspect, had in closest.differences.items())
        yield f"{start} differs in {others}." if others else f"{start} has this same set-up."


def _verdict(result: FitResult) -> Banner:
    reasons = [explain(failure) for failure in result.failures]
    if result.settings and result.kv_cache and result.verdict != "does_not_fit":
        reasons += _room(result, result.settings, result.kv_cache)
    if safe := result.safe_fraction:
        reasons.append(
            f"The highest safe --mem-fraction-static is {safe.fraction}, which gives "
            f"{safe.tokens:,} tokens."
        )
    word, tone = VERDICTS[result.verdict]
    return Banner(f"{word}.", tone, [*reasons, *_speed(result)])


def _last_line(result: FitResult) -> Banner:
    word, tone = VERDICTS[result.verdict]
    first = [f"Remedy 1: {remedy.summary}." for remedy in result.remedies[:1]]
    return Banner(f"{word}.", tone, first)


def _room(result: FitResult, settings: EngineSettings, kv: KvCache) -> Iterator[str]:
    if kv.bytes <= 0:
        return
    digits = 2 if kv.requests < 1 else 1  # "1.0 requests" would read as room for one
    held = (
        f"holds {counted(kv.tokens, 'token')}, or {kv.requests:,.{digits}f} requests of "
        f"{counted(settings.max_model_len, 'token')} at once"
    )
    if result.replicas == 1:
        yield f"The KV cache ({kv.dtype}) {held}."
    else:
        in_all = f"{kv.requests * result.replicas:,.1f} in all {result.replicas} replicas"
        yield f"Each replica's KV cache ({kv.dtype}) {held}: {in_all}."
    if ENGINE_WORDS[result.engine].needs_room_for_context:
        yield from _longest_context(settings, kv)


def _longest_context(settings: EngineSettings, kv: KvCache) -> Iterator[str]:
    likely, sure = kv.longest_context, kv.sure_context
    longest = f"The longest context that starts is about {counted(likely, 'token')}"
    if likely == kv.context_limit:
        longest = f"Memory allows the model's own limit of {likely:,} tokens"
    if sure is not None and sure < likely:
        yield (
            f"{longest}, but only {sure:,} for sure." if sure else f"{longest}, but none for sure."
        )
    elif likely not in (0, settings.max_model_len):
        yield f"{longest}."


def _speed(result: FitResult) -> Iterator[str]:
    if result.speed:
        load = typical(result.concurrency, result.input_len, result.output_len)
        lead = (
            f"It also has room for your {load}."
            if result.verdict == "fits"
            else f"With {load} in flight:"
        )
        yield " ".join([lead, *speed_sentences(result.speed)])


def _remedies(result: FitResult) -> Iterator[ReportBlock]:
    if result.remedies:
        yield Heading("What would fit")
    elif not result.other_checkpoints and any(
        failure.cause not in ("flags", "unread") for failure in result.failures
    ):
        yield "Nothing that was tried fits on this kind of GPU. `moemem plan` tries the others."
    for number, remedy in enumerate(result.remedies, 1):
        holds = f"{human_bytes(remedy.kv_cache_bytes)} of KV on each GPU, "
        holds += f"{remedy.requests:,.1f} requests in all"
        nodes = ". A line for each node" if len(remedy.commands) > 1 else ""
        yield Commands(
            f"{number}. {remedy.summary}: {holds}{nodes}", remedy.commands or [remedy.command]
        )
    yield from checkpoint_blocks(result.other_checkpoints)
    yield from head_note([*result.remedies, *result.other_checkpoints])
