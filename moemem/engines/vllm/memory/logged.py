"""The figures that a release's own start-up lines would give for a ledger."""

from moemem.budget.prediction import Figure
from moemem.budget.terms import Amount, exactly
from moemem.engines.vllm.memory.graphs import can_estimate_graphs, graph_estimate, graph_memory
from moemem.engines.vllm.memory.ledger import Ledger
from moemem.engines.vllm.memory.names import TermName
from moemem.engines.vllm.memory.peaks import profiled_peak
from moemem.engines.vllm.memory.sampler import profiled_scratch

_OUTSIDE_TORCH = (
    TermName.RUNTIME,
    TermName.COLLECTIVES,
    TermName.ALL_REDUCE,
    TermName.ALL_TO_ALL,
    TermName.QUERY_EXCHANGE,
    TermName.HOST_GROWTH,
)


def logged_figures(ledger: Ledger) -> dict[Figure, Amount]:
    sizing, weights = ledger.worker.settings.sizing, ledger.resident
    peak = profiled_peak(ledger.worker).amount + ledger.amount(TermName.ENCODER_CACHE)
    kept = ledger.amount(TermName.MOE_WORKSPACE) + profiled_scratch(ledger.worker)
    inputs = ledger.amount(TermName.STAGE_INPUTS)
    held = ledger.amount(TermName.RUNNER_BUFFERS, TermName.EPLB, *_OUTSIDE_TORCH)
    consumed = weights + kept + inputs + held
    figures: dict[Figure, Amount] = {
        "free_at_start": ledger.free_at_start,
        "weights": weights,
        "kv_cache": ledger.room,
    }
    if (graphs := graph_memory(ledger.worker)).bytes:
        figures["graphs"] = graphs
    if sizing == "after_warm_up":
        return figures | {
            "consumed": consumed,
            "peak_activation": peak,
            "available_kv": exactly(ledger.requested) - consumed - peak,
            "transient_headroom": ledger.amount(TermName.ACTIVATIONS, TermName.ENCODER_CACHE),
        }
    figures["available_kv"] = ledger.room
    if graphs.bytes and can_estimate_graphs(ledger.worker):
        figures["graph_estimate"] = graph_estimate(ledger.worker)
    if sizing == "consumed":
        return figures | {
            "consumed": consumed,
            "peak_activation": peak + ledger.amount(TermName.GRAPHS),
        }
    return figures | {
        "peak_activation": peak + kept + (0 if ledger.worker.settings.v2_runner else inputs),
        "non_torch": ledger.amount(*_OUTSIDE_TORCH),
    }
