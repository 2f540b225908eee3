"""Every way that a start can run short of memory."""

from collections.abc import Callable, Iterator

from moemem.budget.prediction import Failure
from moemem.budget.terms import NOTHING, Amount, exactly
from moemem.engines.vllm.memory.graphs import captured_batches
from moemem.engines.vllm.memory.ledger import Ledger
from moemem.engines.vllm.memory.names import TermName
from moemem.engines.vllm.memory.start import Start
from moemem.engines.vllm.memory.under_load import unprofiled_scratch
from moemem.units import counted, human_bytes

Check = Callable[[Start, Ledger], Iterator[Failure]]


def find_failures(start: Start) -> list[Failure]:
    """The first certain failure in vLLM's order of checks, or else every possible one."""
    checks: list[Check] = [_free_memory, _loading, _room, _request, _state_blocks, _warm_up]
    checks += [_under_load, _requests, _sequences]
    possible = []
    for check in checks:
        failures = [found for ledger in start.ledgers for found in _run(check, start, ledger)]
        if failures:
            worst = max(failures, key=lambda failure: (failure.certain, failure.shortfall.high))
            if worst.certain:
                return [worst]
            possible.append(worst)
    return possible


def _run(check: Check, start: Start, ledger: Ledger) -> Iterator[Failure]:
    """Where an unsized option's bound adds to a possible failure, the message says so."""
    for failure in check(start, ledger):
        if failure.certain or not ledger.unsized or failure in check(start, ledger.sized_only()):
            yield failure
        else:
            yield failure._replace(message=failure.message + _bounds(ledger))


def _free_memory(start: Start, ledger: Ledger) -> Iterator[Failure]:
    shortfall = exactly(ledger.requested) - ledger.free_at_start
    if shortfall.high > 0 and start.settings.sizing != "after_warm_up":
        yield Failure(
            "free_memory",
            shortfall,
            f"A utilization of {start.settings.gpu_memory_utilization} asks for "
            f"{human_bytes(ledger.requested)}, and about {_size(ledger.free_at_start)} is free "
            "once CUDA has started.",
        )


def _loading(start: Start, ledger: Ledger) -> Iterator[Failure]:
    shortfall = ledger.load_peak - ledger.free_at_start
    if shortfall.high > 0:
        weights, peak = ledger.resident, ledger.load_peak
        loading = f" and {_size(peak)} while loading" if peak.bytes > weights.bytes else ""
        yield Failure(
            "loading",
            shortfall,
            f"The weights alone take {_size(weights)} on each GPU{loading}, and about "
            f"{_size(ledger.free_at_start)} is free. No KV setting can help.{_waste(ledger)}",
        )


def _room(start: Start, ledger: Ledger) -> Iterator[Failure]:
    if ledger.room.high <= 0 and not start.deployment.options.kv_cache_memory_bytes:
        yield Failure(
            "no_kv_room",
            -ledger.room,
            f"The weights take {_size(ledger.resident)} of the {_size(ledger.limit)} that "
            "vLLM may use, and nothing is left for KV."
            f"{_culprit(ledger, -ledger.room.bytes)}",
        )


def _request(start: Start, ledger: Ledger) -> Iterator[Failure]:
    length = 1 if start.settings.auto_fits_max_model_len else start.max_model_len
    needed, room = start.needed_bytes(ledger, length), start.checked_room(ledger)
    if needed > room.low:
        longest, _ = start.longest_contexts
        has = f"has {_about(room)}" if room.bytes > 0 else "probably has none"
        enough = f": enough for {counted(longest, 'token')}" if 0 < longest < length else ""
        yield Failure(
            "request_too_long",
            exactly(needed) - room,
            f"One request of {counted(length, 'token')} needs {human_bytes(needed)} of KV on one "
            f"GPU, which {has}{enough}."
            f"{_culprit(ledger, needed - room.bytes)}",
        )


def _state_blocks(start: Start, ledger: Ledger) -> Iterator[Failure]:
    worker = ledger.worker
    _, full = captured_batches(worker)
    if not (full and start.pool.recurrent):
        return
    needs = {"sequence": start.settings.max_num_seqs, "graph": max(full), "none": 0}
    sequences = needs[worker.rules.state_block_for]
    shortfall = exactly(sequences * start.block_bytes(ledger)) - start.kv(ledger)
    if sequences and shortfall.high > 0:
        yield Failure(
            "state_blocks",
            shortfall,
            f"CUDA graphs need a state block for each of {sequences:,} sequences, and there is "
            f"room for about {start.blocks.likeliest:,}, which bounds --max-num-seqs.",
        )


def _warm_up(start: Start, ledger: Ledger) -> Iterator[Failure]:
    spare = ledger.spare_beside(start.fixed_kv_bytes(ledger))
    if spare.low < 0:
        yield Failure(
            "warm_up",
            -spare,
            "Too little is left outside vLLM's budget for CUDA graphs and the sampler's warm-up, "
            "which come after the KV cache is allocated.",
        )


def _under_load(start: Start, ledger: Ledger) -> Iterator[Failure]:
    """Never certain, because the server starts, and may never be sent such a prompt."""
    spare = ledger.spare_beside(start.fixed_kv_bytes(ledger))
    for what, size in unprofiled_scratch(ledger.worker).items():
        shortfall = exactly(size) - spare
        if shortfall.high > 0:
            yield Failure(
                "under_load",
                Amount(shortfall.bytes, min(shortfall.low, -1), shortfall.high),
                f"A long prompt takes about {human_bytes(size)} for {what}, which vLLM does not "
                f"profile, and {_about(spare)} is left. It may run out of memory under load.",
            )


def _requests(start: Start, ledger: Ledger) -> Iterator[Failure]:
    concurrency = start.workload.concurrency
    needed, kv = start.workload_bytes(ledger), start.kv(ledger)
    length = start.workload.request_tokens(start.max_model_len)
    # vLLM's own check has held one request against this room, unless a flag set the cache apart.
    is_one = needed == start.needed_bytes(ledger, start.max_model_len)
    if needed > kv.low and not (is_one and kv == start.checked_room(ledger)):
        yield Failure(
            "concurrency",
            exactly(needed) - kv,
            f"Holding {counted(concurrency, 'request')} of {counted(length, 'token')} takes "
            f"{human_bytes(needed)} of KV on each GPU, which has {_about(kv)}.",
        )


def _sequences(start: Start, _: Ledger) -> Iterator[Failure]:
    concurrency = start.workload.concurrency
    at_once = start.settings.max_num_seqs * start.deployment.layout.dp
    length = start.workload.request_tokens(start.max_model_len)
    if concurrency > at_once:
        yield Failure(
            "concurrency",
            NOTHING,
            f"{concurrency:,} requests of {length:,} tokens cannot run at once: "
            f"--max-num-seqs allows {at_once:,}.",
        )


def _bounds(ledger: Ledger) -> str:
    names, bound = ", ".join(term.label for term in ledger.unsized), ledger.amount(TermName.UNSIZED)
    ends = {"free": -bound.low, "take": bound.high}
    effect = " or ".join(f"{verb} up to {human_bytes(size)}" for verb, size in ends.items() if size)
    return f" That leaves out what is not sized ({names}), which could {effect}."


def _waste(ledger: Ledger) -> str:
    doubled = ledger.worker.weights.doubled_bytes
    return f" {human_bytes(doubled)} of the weights is a doubled w13." if doubled else ""


def _culprit(ledger: Ledger, shortfall: int) -> str:
    """Blame a fault of the release if there is one, or else a batch that outweighs the lack."""
    settings, batch = (
        ledger.worker.settings,
        ledger.amount(TermName.MOE_WORKSPACE, TermName.ACTIVATIONS),
    )
    blame = (
        f" A batch of {counted(ledger.worker.batch, 'token')} and "
        f"{counted(settings.max_num_seqs, 'sequence')} takes {_size(batch)} in activations and "
        "workspace."
    )
    return _waste(ledger) or (blame if batch.bytes > shortfall > 0 else "")


def _about(room: Amount) -> str:
    return f"about {_size(room)}" if room.bytes > 0 else "probably none"


def _size(amount: Amount) -> str:
    return human_bytes(amount.bytes)
