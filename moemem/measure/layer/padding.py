"""The padded-route check: neither filler rows nor padding tokens may reach a real token."""

from dataclasses import replace

import torch
from torch import Tensor

from moemem.measure.layer.batches import Batch, random_routing
from moemem.measure.layer.poison import HUGE, NAN, Poison
from moemem.measure.layer.tensors import PADDING, Routes, RunExperts, Shape

# E4M3's widest step. Scaling FP8 in another way moves a token's output by about 8%, and losing one
# route of eight by 25% or more.
FP8_TOLERANCE = 2**-3


def padded_routings(shape: Shape) -> dict[str, Tensor]:
    local = replace(shape, experts=max(shape.local_experts, shape.top_k))
    padded = random_routing(local, 33)
    padded[1::4] = padded[-5:] = PADDING
    routings = {
        "empty experts": random_routing(local, 3),
        "crowded experts": random_routing(local, 1).repeat(131, 1),
        "padding tokens": padded,
    }
    if shape.local_experts < shape.experts:
        routings["experts on another rank"] = random_routing(shape, 33)
    return routings


def find_faults(run: RunExperts, batch: Batch, reference: RunExperts | None) -> list[str]:
    """Run the batch with different junk in its padding tokens and in every buffer."""
    real = (batch.routes.experts != PADDING).any(-1)
    poisons = [Poison(byte) for byte in (0, 0, NAN, HUGE)]
    clean, again, *poisoned = (_run_poisoned(run, batch, real, poison) for poison in poisons)
    repeatable = _same_bits(clean, again)
    faults = {
        "not finite": not all(output.isfinite().all() for output in (clean, *poisoned)),
        "far from the reference": reference and not _close(clean, reference(*batch)[real]),
        "varies from run to run": not repeatable,
        "changes with the padding": repeatable and not all(_same_bits(clean, p) for p in poisoned),
        "writes out of bounds": not all(poison.guards_intact() for poison in poisons),
    }
    return [fault for fault, found in faults.items() if found]


def _run_poisoned(run: RunExperts, batch: Batch, real: Tensor, poison: Poison) -> Tensor:
    x, weights, experts = map(poison.like, (batch.x, batch.routes.weights, batch.routes.experts))
    x[real], weights[real] = batch.x[real], batch.routes.weights[real]
    experts.copy_(batch.routes.experts)
    with poison:
        output = run(x, Routes(experts, weights))
    return output[real]


def _same_bits(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first.view(torch.uint8), second.view(torch.uint8))


def _close(output: Tensor, expected: Tensor) -> bool:
    """Token by token, since one wrong token would vanish in a whole batch's error."""
    output, expected = output.float(), expected.float()
    return bool(((output - expected).norm(dim=-1) <= FP8_TOLERANCE * expected.norm(dim=-1)).all())
