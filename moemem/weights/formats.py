"""How each format holds a matrix: packed weights, scales and zero points. Blind to ranks."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from moemem.model.quantization import BYTE_PACKED, ONLINE, Scheme
from moemem.units import ceil_div

WEIGHT_LEAVES = ("weight", "weight_packed", "qweight")

Stored = tuple[str, tuple[int, ...], str]  # leaf name, shape, dtype


class Matrix(NamedTuple):
    """One rank's matrix, or one expert's."""

    parts: tuple[int, ...]  # the rows of each fused part
    columns: int
    dtype: str  # before quantization
    is_expert: bool = False

    @property
    def rows(self) -> int:
        return sum(self.parts)


def store(matrix: Matrix, scheme: Scheme | None, *, narrow_zeros: bool = False) -> Iterator[Stored]:
    """With `narrow_zeros`, GPTQ's packed zero points get the matrix's dtype."""
    if scheme is None:
        return iter([("weight", (matrix.rows, matrix.columns), matrix.dtype)])
    if scheme.element in ("fp8", "int8"):
        return _eight_bit(matrix, scheme)
    if scheme.element == "int":
        return _integer(matrix, scheme, narrow_zeros and scheme.method == "gptq")
    return _microscaled(matrix, scheme)


def _one_for_each_part(matrix: Matrix) -> tuple[int, ...]:
    return () if matrix.is_expert and len(matrix.parts) == 1 else (len(matrix.parts),)


def _eight_bit(matrix: Matrix, scheme: Scheme) -> Iterator[Stored]:
    element = "float8_e4m3fn" if scheme.element == "fp8" else "int8"
    yield "weight", (matrix.rows, matrix.columns), element
    single = () if matrix.is_expert else (1,)
    if scheme.scales == "block":
        height, width = scheme.block
        parts = matrix.parts if matrix.is_expert else (matrix.rows,)
        shape = sum(ceil_div(rows, height) for rows in parts), ceil_div(matrix.columns, width)
        leaf = "weight_scale" if scheme.method == "compressed-tensors" else "weight_scale_inv"
        yield leaf, shape, scheme.scale_dtype
    elif scheme.scales == "channel":
        yield "weight_scale", (matrix.rows, 1), "float32"
    else:  # a checkpoint scales each part, and online quantization the fused whole
        shape_of_scale = single if scheme.method == ONLINE else _one_for_each_part(matrix)
        yield "weight_scale", shape_of_scale, "float32"
    if scheme.activations == "static":
        yield "input_scale", single if matrix.is_expert else _one_for_each_part(matrix), "float32"


def _microscaled(matrix: Matrix, scheme: Scheme) -> Iterator[Stored]:
    rows, columns, compressed = matrix.rows, matrix.columns, scheme.method == "compressed-tensors"
    if scheme.bits == 8:
        yield "weight", (rows, columns), "float8_e4m3fn"
    else:
        yield "weight_packed" if compressed else "weight", (rows, columns // 2), "uint8"
    yield "weight_scale", (rows, columns // scheme.block[1]), scheme.scale_dtype
    if scheme.element == "nvfp4":
        modelopt_leaves = ("weight_scale_2", "input_scale")
        for leaf in (
            ("weight_global_scale", "input_global_scale") if compressed else modelopt_leaves
        ):
            yield leaf, _one_for_each_part(matrix), "float32"


def _integer(matrix: Matrix, scheme: Scheme, narrow_zeros: bool) -> Iterator[Stored]:
    rows, columns, in_a_word = matrix.rows, matrix.columns, 32 // scheme.bits
    groups = columns // scheme.block[1] if scheme.scales == "group" else 1
    if scheme.method == "compressed-tensors":
        yield "weight_packed", (rows, columns // in_a_word), "int32"
        yield "weight_scale", (rows, groups), matrix.dtype
        if scheme.zero_points:
            yield "weight_zero_point", (rows // in_a_word, groups), "int32"
        yield "weight_shape", (2,), matrix.dtype if matrix.is_expert else "int64"
    elif scheme.method == BYTE_PACKED:
        in_a_byte = 8 // scheme.bits
        yield "qweight", (rows, columns // in_a_byte), "uint8"
        yield "scales", (rows, groups), matrix.dtype
        if scheme.zero_points:
            yield "qzeros", (rows // in_a_byte, groups), "uint8"
    else:  # AWQ and GPTQ store the transpose, with zero points even when they are symmetric
        awq, gptq = (columns, rows // in_a_word), (columns // in_a_word, rows)
        yield "qweight", awq if scheme.method == "awq" else gptq, "int32"
        yield "scales", (groups, rows), matrix.dtype
        yield "qzeros", (groups, rows // in_a_word), matrix.dtype if narrow_zeros else "int32"


def repack_for_marlin(stored: Iterable[Stored], matrix: Matrix, scheme: Scheme) -> Iterator[Stored]:
    """Marlin wants FP8's scales in 16 bits, one for each row and block of columns."""
    for leaf, shape, dtype in stored:
        if scheme.element == "fp8" and leaf.startswith("weight_scale"):
            blocks = shape[1] if scheme.scales == "block" else 1
            yield leaf, (blocks, matrix.rows), matrix.dtype
        else:
            yield leaf, shape, dtype
