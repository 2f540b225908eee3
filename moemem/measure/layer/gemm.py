"""The grouped FP8 GEMM with block scales, in Triton, and the quantization that feeds it."""
# mypy: allow-untyped-decorators

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from moemem.measure.layer import tensors
from moemem.measure.layer.pdl import launch_options, wait_for_inputs
from moemem.measure.layer.permute import Groups
from moemem.measure.layer.tensors import FP8, SCALE_BLOCK, Matrices
from moemem.units import ceil_div

BLOCK = tl.constexpr(SCALE_BLOCK)
FP8_MAX = tl.constexpr(tensors.FP8_MAX)
SMALLEST_PEAK = tl.constexpr(tensors.SMALLEST_PEAK)


class Quantized(NamedTuple):
    values: Tensor  # (rows, blocks, 128) FP8, zero past the real width
    scales: Tensor  # (rows, blocks) float32


class Tuning(NamedTuple):
    warps: int
    stages: int
    wide: bool = False


def _empty_quantized(rows: int, width: int, device: torch.device) -> Quantized:
    blocks = ceil_div(width, SCALE_BLOCK)
    return Quantized(
        torch.empty((rows, blocks, SCALE_BLOCK), dtype=FP8, device=device),
        torch.empty((rows, blocks), dtype=torch.float32, device=device),
    )


def quantize(x: Tensor, *, pdl: bool) -> Quantized:
    tokens, hidden = x.shape
    quantized = _empty_quantized(tokens, hidden, x.device)
    lanes = triton.next_power_of_2(quantized.scales.shape[1])
    _quantize[(tokens,)](x, *quantized, hidden, lanes, **launch_options(x.device, pdl))
    return quantized


def expand(x: Quantized, w13: Matrices, groups: Groups, top_k: int, *, pdl: bool) -> Quantized:
    """The w13 GEMM, with the activation and its quantization fused in: a row for each route."""
    output = _empty_quantized(len(x.values) * top_k, w13.values.shape[2], x.values.device)
    _launch(x, w13, groups, *output, top_k, pdl)
    return output


def contract(
    x: Quantized, w2: Matrices, groups: Groups, dtype: torch.dtype, *, pdl: bool
) -> Tensor:
    """The w2 GEMM: a row for each route."""
    output = x.values.new_empty((len(x.values), w2.values.shape[2]), dtype=dtype)
    _launch(x, w2, groups, output, None, 1, pdl)
    return output


def _tuning(alignment: int, parts: int, first: bool) -> Tuning:
    return Tuning(8 if alignment == 128 else 4, 3)


def _launch(
    x: Quantized,
    matrices: Matrices,
    groups: Groups,
    output: Tensor,
    output_scales: Tensor | None,
    routes_per_row: int,
    pdl: bool,
) -> None:
    (tiles, alignment), (_, parts, outputs, inputs) = groups.slots.shape, matrices.values.shape
    tuning = _tuning(alignment, parts, output_scales is not None)
    columns = SCALE_BLOCK * (1 + tuning.wide)
    _gemm[(tiles * ceil_div(outputs, columns),)](
        *x,
        TensorDescriptor.from_tensor(matrices.values, [1, parts, columns, SCALE_BLOCK]),
        matrices.scales,
        *groups,
        output,
        output_scales,
        OUTPUTS=outputs,
        INPUTS=inputs,
        PARTS=parts,
        ROUTES_PER_ROW=routes_per_row,
        ROWS=alignment,
        COLUMNS=columns,
        num_warps=tuning.warps,
        num_stages=tuning.stages,
        **launch_options(output.device, pdl),
    )


@triton.jit
def _to_fp8(blocks: tl.tensor) -> tl.tensor:
    """Values, and a scale for each block along the last axis."""
    peak = tl.maximum(tl.max(tl.abs(blocks), -1), SMALLEST_PEAK)
    return (blocks * (FP8_MAX / tl.expand_dims(peak, -1))).to(tl.float8e4nv), peak / FP8_MAX


@triton.jit
def _quantize(
    x: tl.tensor,
    values: tl.tensor,
    scales: tl.tensor,
    HIDDEN: tl.constexpr,
    LANES: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    wait_for_inputs(PDL)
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
    COLUMNS: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """One tile of an expert's group by one block of its outputs.

    The running total is kept in units of the next block's scale, as in Horner's rule, so it needs
    no second accumulator.
    """
    wait_for_inputs(PDL)
    BLOCKS: tl.constexpr = (OUTPUTS + BLOCK - 1) // BLOCK
    STEPS: tl.constexpr = (INPUTS + BLOCK - 1) // BLOCK
    WIDTH: tl.constexpr = PARTS * COLUMNS  # one block of weights or two
    ACROSS: tl.constexpr = (OUTPUTS + COLUMNS - 1) // COLUMNS
    tile, block = tl.program_id(0) // ACROSS, tl.program_id(0) % ACROSS * (COLUMNS // BLOCK)
    expert = tl.load(tile_experts + tile)
    route = tl.load(slots + tile * ROWS + tl.arange(0, ROWS))
    if expert < 0:
        return
    real = route >= 0
    row = (route // ROUTES_PER_ROW).to(tl.int64)
    x += row[:, None] * STEPS * BLOCK + tl.arange(0, BLOCK)[None, :]
    x_scales += row * STEPS
    left_scales = weight_scales + (expert * PARTS * BLOCKS + block) * STEPS
    right_scales = (
        left_scales + (BLOCKS if PARTS == 2 else tl.minimum(BLOCKS - 1 - block, 1)) * STEPS
    )

    total = tl.zeros((WIDTH, ROWS) if ROWS < 64 else (ROWS, WIDTH), tl.float32)
    x_scale, left, right = tl.load(x_scales, real, 1.0), tl.load(left_scales), tl.load(right_scales)
    for step in range(STEPS):
        more = step + 1 < STEPS
        next_x_scale = tl.load(x_scales + step + 1, real & more, 1.0)
        next_left = tl.load(left_scales + step + 1, more, 1.0)
        next_right = tl.load(right_scales + step + 1, more, 1.0)
        by_row = x_scale / next_x_scale
        by_column = tl.where(tl.arange(0, WIDTH) < BLOCK, left / next_left, right / next_right)
        rows = tl.load(x + step * BLOCK, real[:, None], 0.0)
        columns = weights.load([expert, 0, block * BLOCK, step * BLOCK]).reshape(WIDTH, BLOCK)
        if ROWS < 64:  # Hopper's tensor cores want 64 rows, so the weights supply them
            total = tl.dot(columns, rows.T, total) * (by_column[:, None] * by_row[None, :])
        else:
            total = tl.dot(rows, columns.T, total) * (by_row[:, None] * by_column[None, :])
        x_scale, left, right = next_x_scale, next_left, next_right
    if ROWS < 64:
        total = total.T

    route, real = route.to(tl.int64)[:, None], real[:, None]
    column = block * BLOCK + tl.arange(0, COLUMNS)[None, :]
    if output_scales is None:
        tl.store(output + route * OUTPUTS + column, total, real & (column < OUTPUTS))
    else:
        if PARTS == 2:
            gate, up = total.reshape(ROWS, 2, COLUMNS).permute(0, 2, 1).split()
            activation = gate * tl.sigmoid(gate) * up
        else:
            activation = tl.maximum(total, 0.0) * total
        value, scale = _to_fp8(activation.reshape(ROWS, COLUMNS // BLOCK, BLOCK))
        inside = real & (column < BLOCKS * BLOCK)
        tl.store(output + route * BLOCKS * BLOCK + column, value.reshape(ROWS, COLUMNS), inside)
        blocks = block + tl.arange(0, COLUMNS // BLOCK)[None, :]
        tl.store(output_scales + route * BLOCKS + blocks, scale, real & (blocks < BLOCKS))
