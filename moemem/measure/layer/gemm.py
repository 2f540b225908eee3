"""The grouped FP8 GEMM with block scales, in Triton, and the quantization that feeds it."""
# mypy: allow-untyped-decorators

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from moemem.measure.layer import tensors
from moemem.measure.layer.permute import Groups
from moemem.measure.layer.tensors import FP8, SCALE_BLOCK, Matrices
from moemem.units import ceil_div

BLOCK = tl.constexpr(SCALE_BLOCK)
FP8_MAX = tl.constexpr(tensors.FP8_MAX)
SMALLEST_PEAK = tl.constexpr(tensors.SMALLEST_PEAK)


class Quantized(NamedTuple):
    values: Tensor  # (rows, blocks, 128) FP8, zero past the real width
    scales: Tensor  # (rows, blocks) float32


def _empty_quantized(rows: int, width: int, device: torch.device) -> Quantized:
    blocks = ceil_div(width, SCALE_BLOCK)
    return Quantized(
        torch.empty((rows, blocks, SCALE_BLOCK), dtype=FP8, device=device),
        torch.empty((rows, blocks), dtype=torch.float32, device=device),
    )


def quantize(x: Tensor) -> Quantized:
    tokens, hidden = x.shape
    quantized = _empty_quantized(tokens, hidden, x.device)
    lanes = triton.next_power_of_2(quantized.scales.shape[1])
    _quantize[(tokens,)](x, *quantized, hidden, lanes)
    return quantized


def expand(x: Quantized, w13: Matrices, groups: Groups, top_k: int) -> Quantized:
    """The w13 GEMM, with the activation and its quantization fused in: a row for each route."""
    output = _empty_quantized(len(x.values) * top_k, w13.values.shape[2], x.values.device)
    _launch(x, w13, groups, *output, top_k)
    return output


def contract(x: Quantized, w2: Matrices, groups: Groups, dtype: torch.dtype) -> Tensor:
    """The w2 GEMM: a row for each route."""
    output = x.values.new_empty((len(x.values), w2.values.shape[2]), dtype=dtype)
    _launch(x, w2, groups, output, None, 1)
    return output


def _launch(
    x: Quantized,
    matrices: Matrices,
    groups: Groups,
    output: Tensor,
    output_scales: Tensor | None,
    routes_per_row: int,
) -> None:
    (tiles, alignment), (_, parts, outputs, inputs) = groups.slots.shape, matrices.values.shape
    _gemm[(tiles * ceil_div(outputs, SCALE_BLOCK),)](
        *x,
        TensorDescriptor.from_tensor(matrices.values, [1, parts, SCALE_BLOCK, SCALE_BLOCK]),
        matrices.scales,
        *groups,
        output,
        output_scales,
        OUTPUTS=outputs,
        INPUTS=inputs,
        PARTS=parts,
        ROUTES_PER_ROW=routes_per_row,
        ROWS=alignment,
        num_warps=8 if alignment == 128 else 4,
        num_stages=2 if (alignment, parts) == (64, 2) else 3,  # leaves room for two programs an SM
    )


@triton.jit
def _to_fp8(blocks: tl.tensor) -> tl.tensor:
    """Values, and a scale for each row of `blocks`."""
    peak = tl.maximum(tl.max(tl.abs(blocks), 1), SMALLEST_PEAK)
    return (blocks * (FP8_MAX / peak[:, None])).to(tl.float8e4nv), peak / FP8_MAX


@triton.jit
def _quantize(
    x: tl.tensor,
    values: tl.tensor,
    scales: tl.tensor,
    HIDDEN: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    BLOCKS: tl.constexpr = (HIDDEN + BLOCK - 1) // BLOCK
    token = tl.program_id(0).to(tl.int64)
    block = tl.arange(0, LANES)
    column = block[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    value, scale = _to_fp8(tl.load(x + token * HIDDEN + column, column < HIDDEN, 0).to(tl.float32))
    tl.store(values + token * BLOCKS * BLOCK + column, value, column < BLOCKS * BLOCK)
    tl.store(scales + token * BLOCKS + block, scale, block < BLOCKS)


@triton.jit
def _gemm(
    x: tl.tensor,
    x_scales: tl.tensor,
    weights: tl.tensor,
    weight_scales: tl.tensor,
    slots: tl.tensor,
    tile_experts: tl.tensor,
    output: tl.tensor,
    output_scales: tl.tensor,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    PARTS: tl.constexpr,
    ROUTES_PER_ROW: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """One tile of an expert's group by one block of its outputs.

    The running total is kept in units of the next block's scale, as in Horner's rule, so it needs
    no second accumulator.
    """
    BLOCKS: tl.constexpr = (OUTPUTS + BLOCK - 1) // BLOCK
    STEPS: tl.constexpr = (INPUTS + BLOCK - 1) // BLOCK
    WIDTH: tl.constexpr = PARTS * BLOCK
    tile, block = tl.program_id(0) // BLOCKS, tl.program_id(0) % BLOCKS
    expert = tl.load(tile_experts + tile)
    route = tl.load(slots + tile * ROWS + tl.arange(0, ROWS))
    if expert < 0:
        return
    real = route >= 0
    row = (route // ROUTES_PER_ROW).to(tl.int64)
    x += row[:, None] * STEPS * BLOCK + tl.arange(0, BLOCK)[None, :]
    x_scales += row * STEPS
    gate_scales = weight_scales + (expert * PARTS * BLOCKS + block) * STEPS
    up_scales = gate_scales + (PARTS - 1) * BLOCKS * STEPS  # the same, where there is one part

    total = tl.zeros((WIDTH, ROWS) if ROWS < 64 else (ROWS, WIDTH), tl.float32)
    is_gate = tl.arange(0, WIDTH) < BLOCK
    x_scale = tl.load(x_scales, real, 1.0)
    gate_scale, up_scale = tl.load(gate_scales), tl.load(up_scales)
    for step in range(STEPS):
        more = step + 1 < STEPS
        next_x = tl.load(x_scales + step + 1, real & more, 1.0)
        next_gate = tl.load(gate_scales + step + 1, more, 1.0)
        next_up = tl.load(up_scales + step + 1, more, 1.0)
        rows = tl.load(x + step * BLOCK, real[:, None], 0.0)
        columns = weights.load([expert, 0, block * BLOCK, step * BLOCK]).reshape(WIDTH, BLOCK)
        # Hopper's tensor cores want 64 rows, so in a short tile the weights supply them.
        total = tl.dot(columns, rows.T, total) if ROWS < 64 else tl.dot(rows, columns.T, total)
        # Divided only now, so that the dot did not have to wait for the next scales.
        by_row = x_scale / next_x
        by_column = tl.where(is_gate, gate_scale / next_gate, up_scale / next_up)
        if ROWS < 64:
            total *= by_column[:, None] * by_row[None, :]
        else:
            total *= by_row[:, None] * by_column[None, :]
        x_scale, gate_scale, up_scale = next_x, next_gate, next_up
    if ROWS < 64:
        total = total.T

    route = route.to(tl.int64)
    column = block * BLOCK + tl.arange(0, BLOCK)[None, :]
    if output_scales is None:
        inside = real[:, None] & (column < OUTPUTS)
        tl.store(output + route[:, None] * OUTPUTS + column, total, inside)
    else:
        if PARTS == 2:
            gate, up = total.reshape(ROWS, 2, BLOCK).permute(0, 2, 1).split()
            value, scale = _to_fp8(gate * tl.sigmoid(gate) * up)
        else:
            value, scale = _to_fp8(tl.maximum(total, 0.0) * total)
        tl.store(output + route[:, None] * BLOCKS * BLOCK + column, value, real[:, None])
        tl.store(output_scales + route * BLOCKS + block, scale, real)
