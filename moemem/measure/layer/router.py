"""The router chain in Triton: a GEMM with FP32 logits, then top-k gating behind it.

With programmatic dependent launch (PDL), each kernel starts while the one before it still runs,
and waits for that one before its first load.
"""
# mypy: allow-untyped-decorators

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from moemem.measure.layer.tensors import Gating, Routes
from moemem.units import ceil_div

# The GEMM splits the hidden axis into spans, so that a few tokens still fill the GPU. The gating
# kernel adds the spans up in a fixed order, which atomics would not.
SPAN = 1024
FEW_TOKENS = 16
FEW = {"TOKENS": 4, "COLUMNS": 2, "num_warps": 4}
MANY = {"TOKENS": 64, "COLUMNS": 64, "num_warps": 4}


def route(
    x: Tensor, router: Tensor, gating: Gating, is_padding: Tensor | None = None, *, pdl: bool = True
) -> Routes:
    """`x` is (tokens, hidden) and `router` (experts, hidden), each FP32, FP16 or BF16."""
    (tokens, hidden), experts = x.shape, len(router)
    logits = x.new_empty((tokens, ceil_div(hidden, SPAN), experts), dtype=torch.float32)
    tile = FEW if tokens <= FEW_TOKENS else MANY
    grid = (ceil_div(tokens, tile["TOKENS"]), ceil_div(experts, tile["COLUMNS"]), logits.shape[1])
    _logits[grid](
        x, router, logits, tokens, experts, hidden, SPAN, **tile, **_launch_options(x.device, pdl)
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
        PLACES=triton.next_power_of_2(gating.top_k),
        SOFTMAX=gating.scoring == "softmax",
        RENORMALIZE=gating.renormalize,
        num_warps=1,  # one warp reduces without a barrier
        **_launch_options(logits.device, pdl),
    )
    return routes


def _launch_options(device: torch.device, pdl: bool) -> dict[str, bool]:
    """PDL exists from SM90 on; elsewhere kernels launch plainly."""
    pdl = pdl and device.type == "cuda" and torch.cuda.get_device_capability(device) >= (9, 0)
    return {"PDL": pdl, "launch_pdl": pdl}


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
    PDL: tl.constexpr,
) -> None:
    if PDL:
        gdc_launch_dependents()
    token = tl.program_id(0) * TOKENS + tl.arange(0, TOKENS)[:, None]
    expert = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    span = tl.program_id(2)
    x += tl.minimum(token, tokens - 1).to(tl.int64) * HIDDEN
    router += tl.minimum(expert, EXPERTS - 1) * HIDDEN
    logits += (token.to(tl.int64) * tl.num_programs(2) + span) * EXPERTS + expert
    if PDL:
        gdc_wait()
    if TOKENS < 16:  # too few to repay the trip through shared memory to the tensor cores
        # Four to a thread in both loads, whatever their dtypes, so that no data changes thread.
        k = tl.max_contiguous(span * SPAN + tl.arange(0, SPAN), 4)[None, None, :]
        inside = (k < HIDDEN) | (HIDDEN % SPAN == 0)
        columns = tl.load(router[:, :, None] + k, inside, 0.0)
        rows = tl.load(x[:, :, None] + k, inside, 0.0)
        total = tl.sum(rows.to(tl.float32) * columns.to(tl.float32), 2)
    else:
        STEP: tl.constexpr = 64
        total = tl.zeros((TOKENS, COLUMNS), tl.float32)
        for start in range(0, SPAN, STEP):
            k = span * SPAN + start + tl.arange(0, STEP)
            rows = tl.load(x + k[None, :], k[None, :] < HIDDEN, 0.0)
            columns = tl.load(router + k[:, None], k[:, None] < HIDDEN, 0.0)
            if rows.dtype != columns.dtype:
                rows, columns = rows.to(tl.float32), columns.to(tl.float32)
            total = tl.dot(rows, columns, total, input_precision="tf32x3")
    tl.store(logits, total, (token < tokens) & (expert < EXPERTS))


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
    PLACES: tl.constexpr,
    SOFTMAX: tl.constexpr,
    RENORMALIZE: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    expert, place = tl.arange(0, LANES), tl.arange(0, PLACES)
    exists = expert < EXPERTS
    logits += token * SPANS * EXPERTS + expert
    if PDL:
        gdc_wait()  # every program gets here, and none has read or written yet
    logit = tl.load(logits, exists, -float("inf")).to(tl.float32)
    for span in tl.static_range(1, SPANS):
        logit += tl.load(logits + span * EXPERTS, exists, 0.0)
    if SOFTMAX:
        score = tl.exp(logit - tl.max(logit))
        score /= tl.sum(score)
    else:
        score = tl.sigmoid(logit)
    score = tl.where(score == score, score, 0.0)

    # Floats as integers that sort alike: a warp finds an integer maximum in one instruction.
    score_bits = score.to(tl.int32, bitcast=True)
    key = score_bits
    if bias is not None:
        key = (score + tl.load(bias + expert, exists)).to(tl.int32, bitcast=True)
        key ^= (key >> 31) & 0x7FFFFFFF
    spent: tl.constexpr = -(2**31)
    key = tl.where(exists, key, spent)
    chosen, weights, total = tl.zeros((PLACES,), tl.int32), tl.zeros((PLACES,), tl.float32), 0.0
    for choice in tl.static_range(TOP_K):
        top = tl.max(key)
        winner = tl.min(tl.where(key == top, expert, LANES))
        key = tl.where(expert == winner, spent, key)
        if bias is not None:
            top = tl.max(tl.where(expert == winner, score_bits, 0))
        weight = top.to(tl.float32, bitcast=True)
        chosen = tl.where(place == choice, winner, chosen)
        weights = tl.where(place == choice, weight, weights)
        total += weight

    if RENORMALIZE:
        weights /= tl.where(total > 0, total, 1.0)
    if is_padding is not None:
        padded = tl.load(is_padding + token)
        chosen, weights = tl.where(padded, -1, chosen), tl.where(padded, 0.0, weights)
    tl.store(chosen_experts + token * TOP_K + place, chosen, place < TOP_K)
    tl.store(chosen_weights + token * TOP_K + place, weights, place < TOP_K)
