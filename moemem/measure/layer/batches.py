"""Batches of tokens whose routing is chosen, not left to a router."""

from typing import NamedTuple

import torch
from torch import Tensor

from moemem.measure.layer.tensors import Routes, Shape


class Batch(NamedTuple):
    x: Tensor
    routes: Routes


def make_batch(experts: Tensor, hidden: int, dtype: torch.dtype, device: torch.device) -> Batch:
    """Seeded tokens for `experts` (tokens, top_k). Every route weighs enough to be missed."""
    seed = torch.Generator(device).manual_seed(1)
    x = torch.randn(len(experts), hidden, generator=seed, dtype=dtype, device=device)
    weights = 1 + torch.rand(experts.shape, generator=seed, dtype=torch.float32, device=device)
    routes = Routes(experts.to(device, torch.int32), weights / weights.sum(-1, keepdim=True))
    return Batch(x, routes)


def balanced_routing(shape: Shape, tokens: int) -> Tensor:
    return torch.arange(tokens * shape.top_k).view(tokens, shape.top_k) % shape.experts


def random_routing(shape: Shape, tokens: int) -> Tensor:
    seed = torch.Generator().manual_seed(2)
    draws = torch.rand(tokens, shape.experts, generator=seed, dtype=torch.float32)
    return draws.topk(shape.top_k).indices


def worst_routing(shape: Shape, tokens: int, alignment: int) -> Tensor:
    """The most tiles: each local group ends one row into a tile, as far as the routes allow."""
    sizes, left = [0] * shape.experts, tokens * shape.top_k
    local, remote_first = range(shape.local_experts), reversed(range(shape.experts))
    for experts, unit, limit in (
        (local, 1, 1),
        (local, alignment, tokens),
        (remote_first, 1, tokens),
    ):
        for expert in experts:
            added = min(left, limit - sizes[expert]) // unit * unit
            sizes[expert] += added
            left -= added
    # Dealt down the columns, so that no token gets an expert twice.
    dealt = torch.arange(shape.experts).repeat_interleave(torch.tensor(sizes))
    return dealt.view(shape.top_k, tokens).T.contiguous()
