"""A tensor as one rank holds it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from moemem.model.tensors import Role
from moemem.units import MIB, round_up

ITEM_BYTES = {
    **dict.fromkeys(("float8_e4m3fn", "float8_e8m0fnu", "uint8", "int8"), 1),
    **dict.fromkeys(("bfloat16", "float16"), 2),
    **dict.fromkeys(("float32", "int32"), 4),
    "int64": 8,
}


class Tensor(NamedTuple):
    name: str
    role: Role
    shape: tuple[int, ...]
    dtype: str
    nbytes: int


def tensor(name: str, role: Role, shape: tuple[int, ...], dtype: str) -> Tensor:
    return Tensor(name, role, shape, dtype, math.prod(shape) * ITEM_BYTES[dtype])


def total_bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def allocated_bytes(size: int) -> int:
    """What torch's caching allocator counts for a request (c10/cuda/CUDACachingAllocator.cpp).

    A large one gets a segment of its own, whose remainder is split off only when over 1 MiB.
    """
    block, segment = round_up(size, 512), round_up(size, 2 * MIB)
    return segment if block >= 10 * MIB and segment - block <= MIB else block
