"""The padded-route check, shown to pass a sound layer and to catch each planted fault."""

from functools import partial

import pytest

pytest.importorskip("torch")

import torch

from moemem.measure.layer import reference
from moemem.measure.layer.batches import make_batch
from moemem.measure.layer.padding import find_faults, padded_routings
from moemem.measure.layer.tensors import Shape, random_weights

CPU = torch.device("cpu")
SHAPE = Shape(experts=12, local_experts=8, top_k=2, hidden=144, intermediate=64, gated=True)
WEIGHTS = random_weights(SHAPE, CPU)
ROUTINGS = padded_routings(SHAPE)


def padded_layer(x, routes, fault=None):
    """Groups rounded up to 8 rows in uninitialized buffers, as a kernel would keep them."""
    experts, local = routes.experts.flatten(), SHAPE.local_experts
    if fault == "padding tokens share the scale":
        scale = x.abs().max() / 448
        x = (x / scale).to(torch.float8_e4m3fn).to(x.dtype) * scale
    results = x.new_empty((len(experts), SHAPE.hidden))
    for expert in range(local):
        members = (experts == expert).nonzero().flatten()
        group = x.new_empty((len(members) + -len(members) % 8, SHAPE.hidden))
        group[: len(members)] = x[members // SHAPE.top_k]
        rows = reference.run_expert(group, WEIGHTS, expert)
        if fault == "filler rows are silenced by a zero":
            rows = torch.eye(len(group), dtype=x.dtype)[: len(members)] @ rows
        if fault == "a last, partial tile is dropped" and len(members) > 128:
            rows[128:] = 0
        results[members] = rows[: len(members)]
    if fault == "expert -1 is written" and (experts == -1).any():
        results.as_strided((SHAPE.hidden,), (1,), results.storage_offset() - SHAPE.hidden).fill_(1)
    if fault == "filler rows are written past the end":
        results.as_strided((len(results) + 1, SHAPE.hidden), results.stride())[-1] = 1
    skipped = (experts < 0) | (experts >= local)
    weights = routes.weights.flatten().masked_fill(skipped, 0)
    if fault != "remote routes are silenced by a zero":
        results[skipped] = 0
    if fault == "a race":
        results *= 1 + torch.rand(1) / 50
    return (results * weights[:, None]).view(len(x), SHAPE.top_k, -1).sum(1).to(x.dtype)


def faults_of(routing, fault=None):
    batch = make_batch(ROUTINGS[routing], SHAPE.hidden, torch.float32, CPU)
    expected = partial(reference.run_experts, weights=WEIGHTS)
    return find_faults(partial(padded_layer, fault=fault), batch, expected)


@pytest.mark.parametrize("routing", ROUTINGS)
def test_a_sound_layer_passes(routing):
    assert faults_of(routing) == []


@pytest.mark.parametrize(
    ("fault", "routing", "found"),
    [
        ("filler rows are silenced by a zero", "empty experts", "not finite"),
        ("filler rows are written past the end", "empty experts", "writes out of bounds"),
        ("a last, partial tile is dropped", "crowded experts", "far from the reference"),
        ("padding tokens share the scale", "padding tokens", "changes with the padding"),
        ("expert -1 is written", "padding tokens", "writes out of bounds"),
        ("remote routes are silenced by a zero", "experts on another rank", "not finite"),
        ("a race", "empty experts", "varies from run to run"),
    ],
)
def test_a_planted_fault_is_caught(fault, routing, found):
    assert found in faults_of(routing, fault)
