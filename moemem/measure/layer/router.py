"""The router chain in Triton: a GEMM with FP32 logits, then top-k gating behind it."""
# mypy: allow-untyped-decorators

import torch
import triton
import triton.language as tl
from torch import Tensor

from moemem.measure.layer.pdl import launch_options, wait_for_inputs
from moemem.measure.layer.tensors import Gating, Routes
from moemem.units import ceil_div

# The GEMM splits the hidden axis into spans, so that a few tokens still fill the GPU. The gating
# kernel adds the spans up in a fixed order, which atomics would not.
SPAN = 1024
FEW_TOKENS = 16
FEW = {"TOKENS": 4, "COLUMNS": 1, "STEP": 128, "num_warps": 1}
MANY = {"TOKENS": 64, "COLUMNS": 64, "STEP": 64, "num_warps": 4}


def route(
    x: Tensor, router: Tensor, gating: Gating, is_padding: Tensor | None = None, *, pdl: bool = True
) -> Routes:
    """`x` is (tokens, hidden) and `router` (experts, hidden), each FP32, FP16 or BF16."""
    (tokens, hidden), experts = x.shape, len(router)
    logits = x.new_empty((tokens, ceil_div(hidden, SPAN), experts), dtype=torch.float32)
    tile = FEW if tokens <= FEW_TOKENS else MANY
    grid = (ceil_div(tokens, tile["TOKENS"]), ceil_div(experts, tile["COLUMNS"]), logits.shape[1])
    _logits[grid](
        x, router, logits, tokens, experts, hidden, SPAN, **tile, **launch_options(x.device, pdl)
    )
    return gate(logits, gating, is_padding, pdl=pdl)


def gate(
    logits: Tensor, gating: Gating, is_padding: Tensor | None = None, *, pdl: bool = True
) -> Routes:
    """`logits` is (tokens, spans, experts), to be summed over the spans."""
    tokens, spans, experts = logits.shape
    routes = Routes(
        logits.new_empty((tokens, gating.top_k), dtype=torch.int32),
        logits.new_empty((tokens, gating.top_k), dtype=torch.float32),
    )
    _gate[(tokens,)](
        logits,
        gating.bias,
        is_padding,
        *routes,
        EXPERTS=experts,
        LANES=triton.next_power_of_2(experts),
        SPANS=spans,
        TOP_K=gating.top_k,
        SOFTMAX=gating.scoring == "softmax",
        RENORMALIZE=gating.renormalize,
        num_warps=1,  # one warp reduces without a barrier
        **launch_options(logits.device, pdl),
    )
    return routes


@triton.jit(do_not_specialize=["tokens"])
def _logits(
    x: tl.tensor,
    router: tl.tensor,
    logits: tl.tensor,
    tokens: tl.tensor,
    EXPERTS: tl.constexpr,
    HIDDEN: tl.constexpr,
    SPAN: tl.constexpr,
    TOKENS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    wait_for_inputs(PDL)
    token = tl.program_id(0).to(tl.int64) * TOKENS + tl.arange(0, TOKENS)[:, None]
    expert = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    span = tl.program_id(2)
    x += token * HIDDEN
    router += expert * HIDDEN
    if TOKENS < 16:  # too few to repay the trip through shared memory to the tensor cores
        products = tl.zeros((TOKENS, COLUMNS, STEP), tl.float32)
        for start in tl.static_range(0, SPAN, STEP):
            # Four to a thread in both loads, whatever their dtypes, so that no data changes thread.
            k = tl.max_contiguous(span * SPAN + start + tl.arange(0, STEP), 4)[None, None, :]
            rows = tl.load(x[:, :, None] + k, (token < tokens)[:, :, None] & (k < HIDDEN), 0.0)
            columns = tl.load(
                router[:, :, None] + k, (expert < EXPERTS)[:, :, None] & (k < HIDDEN), 0.0
            )
            products += rows.to(tl.float32) * columns.to(tl.float32)
        total = tl.sum(products, 2)
    else:
        total = tl.zeros((TOKENS, COLUMNS), tl.float32)
        for start in range(0, SPAN, STEP):
            k = span * SPAN + start + tl.arange(0, STEP)
            rows = tl.load(x + k[None, :], (token < tokens) & (k[None, :] < HIDDEN), 0.0)
            columns = tl.load(router + k[:, None], (expert < EXPERTS) & (k[:, None] < HIDDEN), 0.0)
            if rows.dtype != columns.dtype:
                rows, columns = rows.to(tl.float32), columns.to(tl.float32)
            total = tl.dot(rows, columns, total, input_precision="tf32x3")
    target = logits + (token * tl.num_programs(2) + span) * EXPERTS + expert
    tl.store(target, total, (token < tokens) & (expert < EXPERTS))


@triton.jit
def _gate(
    logits: tl.tensor,
    bias: tl.tensor,
    is_padding: tl.tensor,
    chosen_experts: tl.tensor,
    chosen_weights: tl.tensor,
    EXPERTS: tl.constexpr,
    LANES: tl.constexpr,
    SPANS: tl.constexpr,
    TOP_K: tl.constexpr,
    SOFTMAX: tl.constexpr,
    RENORMALIZE: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    wait_for_inputs(PDL)
    token = tl.program_id(0).to(tl.int64)
    expert = tl.arange(0, LANES)
    exists = expert < EXPERTS
    logit = tl.zeros((LANES,), tl.float32)
    for span in tl.static_range(SPANS):
        logit += tl.load(logits + (token * SPANS + span) * EXPERTS + expert, exists, -float("inf"))
    if SOFTMAX:
        score = tl.exp(logit - tl.max(logit))
        score /= tl.sum(score)
    else:
        score = tl.sigmoid(logit)
    score = tl.where(score == score, score, 0.0)
    merit = score if bias is None else score + tl.load(bias + expert, exists)

    # Integers that sort as the merits do: a warp finds an integer maximum in one instruction.
    bits = merit.to(tl.int32, bitcast=True)
    spent: tl.constexpr = -(2**31)
    key = tl.where(exists, bits ^ ((bits >> 31) & 0x7FFFFFFF), spent)
    place = tl.full((LANES,), TOP_K, tl.int32)
    for choice in tl.static_range(TOP_K):
        best = expert == tl.min(tl.where(key == tl.max(key), expert, LANES))
        place = tl.where(best, choice, place)
        key = tl.where(best, spent, key)

    chosen = place < TOP_K
    if RENORMALIZE:
        total = tl.sum(tl.where(chosen, score, 0.0))
        score /= tl.where(total > 0, total, 1.0)
    if is_padding is not None:
        padded = tl.load(is_padding + token)
        expert, score = tl.where(padded, -1, expert), tl.where(padded, 0.0, score)
    tl.store(chosen_experts + token * TOP_K + place, expert, chosen)
    tl.store(chosen_weights + token * TOP_K + place, score, chosen)
