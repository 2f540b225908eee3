"""The figures that a release's own start-up lines would give for a ledger."""

from moemem.budget.graphs import graph_memory
from moemem.budget.ledger import Ledger, transient_peak
from moemem.budget.terms import Amount, exactly

_IN_TORCH = ("moe_workspace", "encoder_cache", "sampler_scratch")
_OUTSIDE_TORCH = ("runtime", "collectives", "all_to_all")


def logged_figures(ledger: Ledger) -> dict[str, Amount]:
    sizing, weights = ledger.worker.settings.sizing, ledger.amount("weights", "draft")
    _, peak = transient_peak(ledger.worker)
    consumed = weights + ledger.amount("runner_buffers", "eplb", *_IN_TORCH, *_OUTSIDE_TORCH)
    figures = {"free_at_start": ledger.free_at_start, "weights": weights, "kv_cache": ledger.room}
    if (graphs := graph_memory(ledger.worker)).bytes:
        figures["graphs"] = graphs
    if sizing == "after_warm_up":
        return figures | {
            "consumed": consumed,
            "peak_activation": peak,
            "available_kv": exactly(ledger.requested) - consumed - peak,
            "transient_headroom": ledger.amount("activations"),
        }
    figures["available_kv"] = ledger.room
    if (estimate := ledger.amount("graphs")).bytes:
        figures["graph_estimate"] = estimate
    if sizing == "consumed":
        return figures | {"consumed": consumed, "peak_activation": peak + estimate}
    return figures | {
        "peak_activation": peak + ledger.amount(*_IN_TORCH),
        "non_torch": ledger.amount(*_OUTSIDE_TORCH),
    }
