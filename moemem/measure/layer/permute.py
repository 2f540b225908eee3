"""Into per-expert aligned groups, and back to tokens.

A route is one (token, choice) pair, numbered token * top_k + choice. Rows stay in that order in
memory. The permutation is a table of slots, through which the GEMMs gather and scatter.
"""
# mypy: allow-untyped-decorators

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from moemem.measure.layer.tensors import Routes
from moemem.units import ceil_div


class Groups(NamedTuple):
    slots: Tensor  # (tiles, alignment): a route, or -1 for a filler row
    tile_experts: Tensor  # (tiles,): -1 where the tile is spare, and its slots unwritten


def permute(routes: Routes, local_experts: int, alignment: int) -> Groups:
    """Sized for the worst routing, since reading the real one would stall the stream."""
    experts, count = routes.experts, routes.experts.numel()
    tiles = count // alignment + min(count, local_experts)
    groups = Groups(experts.new_empty((tiles, alignment)), experts.new_empty((tiles,)))
    step, warps = (128, 1) if count <= 256 else (4096, 16)
    _permute[(local_experts,)](
        experts,
        *groups,
        count,
        tiles,
        ALIGNMENT=alignment,
        STEP=step,
        num_warps=warps,
    )
    return groups


def unpermute(results: Tensor, routes: Routes, local_experts: int) -> Tensor:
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
    )
    return output


@triton.jit(do_not_specialize=["tiles"])
def _permute(
    experts: tl.tensor,
    slots: tl.tensor,
    tile_experts: tl.tensor,
    count: tl.tensor,
    tiles: tl.tensor,
    ALIGNMENT: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """One program for each expert, which finds its own place and so waits for no other."""
    mine, lane = tl.program_id(0), tl.arange(0, STEP)
    earlier, own = tl.zeros((STEP,), tl.int32), tl.zeros((STEP,), tl.int32)
    for start in range(0, count, STEP):
        expert = tl.load(experts + start + lane, start + lane < count, -1)
        earlier += ((expert >= 0) & (expert < mine)).to(tl.int32)
        own += (expert == mine).to(tl.int32)
    before, size = tl.sum(earlier), tl.sum(own)
    # Room for the earlier groups however their routes fall: full tiles, and a last one each.
    first = before // ALIGNMENT + tl.minimum(before, mine)
    end = (before + size) // ALIGNMENT + tl.minimum(before + size, mine + 1)
    used = tl.cdiv(size, ALIGNMENT)
    for tile in range(first, tiles if mine + 1 == tl.num_programs(0) else end):
        tl.store(tile_experts + tile, tl.where(tile < first + used, mine, -1))

    slots += first * ALIGNMENT
    free = tl.cumsum(own) - own
    for start in range(0, count, STEP):
        hit = tl.load(experts + start + lane, start + lane < count, -1) == mine
        tl.store(slots + free, start + lane, hit)
        free += hit.to(tl.int32)
    filler = size + tl.arange(0, ALIGNMENT)
    tl.store(slots + filler, -1, filler < used * ALIGNMENT)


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
) -> None:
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
