"""Uninitialized memory with known contents, so that a stray read or write shows."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

NAN = 0xFF  # in every float type, FP8 included; -1 as an index
HUGE = 0x7B  # finite in every float type; far out of range as an index
_GUARD_BYTES = 2**16  # more than a row of any model, and keeps the allocator's alignment
_ALLOCATORS = (torch.empty, torch.empty_like, Tensor.new_empty)


class Poison(TorchFunctionMode):
    """While active, each `empty` tensor is filled with `byte` and lies between two guard zones."""

    def __init__(self, byte: int) -> None:
        super().__init__()
        self._byte = byte
        self._guards: list[Tensor] = []

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = function(*args, **kwargs or {})
        return self.like(result) if function in _ALLOCATORS and result.numel() else result

    def like(self, tensor: Tensor) -> Tensor:
        size = tensor.nbytes + 2 * _GUARD_BYTES
        memory = tensor.new_full((size,), self._byte, dtype=torch.uint8)
        before, inside, after = memory.tensor_split([_GUARD_BYTES, size - _GUARD_BYTES])
        self._guards += before, after
        return inside.view(tensor.dtype).as_strided(tensor.shape, tensor.stride())

    def guards_intact(self) -> bool:
        return not self._guards or bool((torch.cat(self._guards) == self._byte).all())
