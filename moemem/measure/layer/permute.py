"""Into per-expert aligned groups, and back to tokens.

A route is one (token, choice) pair, numbered token * top_k + choice. Rows stay in that order in
memory. The permutation is a table of slots, through which the GEMMs gather and scatter.
"""
# mypy: allow-untyped-decorators

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from moemem.measure.layer.pdl import launch_options, wait_for_inputs
from moemem.measure.layer.tensors import Routes
from moemem.units import ceil_div


class Groups(NamedTuple):
    slots: Tensor  # (tiles, alignment): a route, or -1 for a filler row
    tile_experts: Tensor  # (tiles,): -1 where the tile is spare, and its slots unwritten


def permute(routes: Routes, local_experts: int, alignment: int, *, pdl: bool) -> Groups:
    """Sized for the worst routing, since reading the real one would stall the stream."""
    experts, count = routes.experts, routes.experts.numel()
    tiles = (count + min(count, local_experts) * (alignment - 1)) // alignment
    groups = Groups(experts.new_empty((tiles, alignment)), experts.new_empty((tiles,)))
    step, warps = (128, 1) if count <= 256 else (4096, 16)
    _permute[(local_experts,)](
        experts,
        *groups,
        count,
        tiles,
        LOCAL=local_experts,
        LANES=triton.next_power_of_2(local_experts),
        ALIGNMENT=alignment,
        STEP=step,
        num_warps=warps,
        **launch_options(experts.device, pdl),
    )
    return groups


def unpermute(results: Tensor, routes: Routes, local_experts: int, *, pdl: bool) -> Tensor:
    """The weighted sum of each token's rows of `results`, which is (routes, hidden)."""
    (tokens, top_k), hidden, step = routes.experts.shape, results.shape[1], 1024
    output = results.new_empty((tokens, hidden))
    _unpermute[(tokens, ceil_div(hidden, step))](
        results,
        *routes,
        output,
        LOCAL=local_experts,
        TOP_K=top_k,
        HIDDEN=hidden,
        STEP=step,
        **launch_options(results.device, pdl),
    )
    return output


@triton.jit(do_not_specialize=["tiles"])
def _permute(
    experts: tl.tensor,
    slots: tl.tensor,
    tile_experts: tl.tensor,
    count: tl.tensor,
    tiles: tl.tensor,
    LOCAL: tl.constexpr,
    LANES: tl.constexpr,
    ALIGNMENT: tl.constexpr,
    STEP: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """One program for each expert. Each counts all the groups, so that none waits for another."""
    wait_for_inputs(PDL)
    mine = tl.program_id(0)
    sizes = tl.zeros((LANES,), tl.int32)
    for start in range(0, count, STEP):
        route = start + tl.arange(0, STEP)
        expert = tl.load(experts + route, route < count, -1)
        sizes += tl.histogram(expert, LANES, (expert >= 0) & (expert < LOCAL))
    group_tiles = tl.cdiv(sizes, ALIGNMENT)
    first_tile = tl.sum(tl.where(tl.arange(0, LANES) < mine, group_tiles, 0))

    free = first_tile * ALIGNMENT
    for start in range(0, count, STEP):
        route = start + tl.arange(0, STEP)
        hit = tl.load(experts + route, route < count, -1) == mine
        tl.store(slots + free + tl.cumsum(hit.to(tl.int32)) - 1, route, hit)
        free += tl.sum(hit.to(tl.int32))
    end_tile = tl.cdiv(free, ALIGNMENT)
    filler = free + tl.arange(0, ALIGNMENT)
    tl.store(slots + filler, -1, filler < end_tile * ALIGNMENT)

    for tile in range(first_tile, end_tile):
        tl.store(tile_experts + tile, mine)
    for tile in range(tl.sum(group_tiles) + mine, tiles, LOCAL):
        tl.store(tile_experts + tile, -1)


@triton.jit
def _unpermute(
    results: tl.tensor,
    experts: tl.tensor,
    weights: tl.tensor,
    output: tl.tensor,
    LOCAL: tl.constexpr,
    TOP_K: tl.constexpr,
    HIDDEN: tl.constexpr,
    STEP: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    wait_for_inputs(PDL)
    token = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * STEP + tl.arange(0, STEP)
    total = tl.zeros((STEP,), tl.float32)
    for choice in tl.static_range(TOP_K):
        route = token * TOP_K + choice
        expert = tl.load(experts + route)
        # No GEMM wrote the other routes' rows, and a zero weight would not silence a NaN.
        local = (expert >= 0) & (expert < LOCAL)
        row = tl.load(results + route * HIDDEN + column, local & (column < HIDDEN), 0.0)
        total += row.to(tl.float32) * tl.load(weights + route, local, 0.0)
    tl.store(output + token * HIDDEN + column, total, column < HIDDEN)
