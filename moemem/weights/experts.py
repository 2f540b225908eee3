"""One rank's routed experts, from the sizes and the storage that an engine chose for them."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from moemem.model.blocks.feed_forward import Experts
from moemem.model.quantization import Scheme
from moemem.model.tensors import Role
from moemem.units import round_up
from moemem.weights.formats import WEIGHT_LEAVES, Matrix, Stored
from moemem.weights.tensors import Tensor, tensor, total_bytes

Storage = Callable[[str, Matrix], Iterable[Stored]]  # of one expert's "w13" or "w2"


class Sizes(NamedTuple):
    """Of one expert, on one rank."""

    width: int
    hidden: int

    def padded(self, multiples: Sequence[int]) -> "Sizes":
        return Sizes(round_up(self.width, multiples[0]), round_up(self.hidden, multiples[1]))


class ExpertShard(NamedTuple):
    block: Experts
    scheme: Scheme | None  # as stored, after any change of block or group size
    kernel: str
    count: int  # type: ignore[assignment]  # on this rank; it hides tuple.count
    total_count: int  # on all ranks, with redundant copies
    width: int  # this and the next two are what the kernel runs on, after all padding
    hidden: int
    w13_rows: int
    tensors: tuple[Tensor, ...]  # as created, after online quantization
    loaded: tuple[Tensor, ...]  # after repacking
    unpadded: Sizes
    created: Sizes  # in `tensors`
    padding_bytes: int  # within `tensors`
    doubled_bytes: int  # within `tensors`: a gate's half of w13, for experts that have no gate

    def weight(self, which: str) -> Tensor:
        """`w13` or `w2`, without scales."""
        names = [f"{which}_{leaf}" for leaf in WEIGHT_LEAVES]
        return next(tensor for tensor in self.tensors if tensor.name in names)


def expert_shard(
    block: Experts,
    scheme: Scheme | None,
    kernel: str,
    dtype: str,
    *,
    count: int,
    total_count: int,
    unpadded: Sizes,
    created: tuple[Sizes, Storage],
    loaded: tuple[Sizes, Storage],
    doubles_w13: bool,
) -> ExpertShard:
    def tensors(sizes: Sizes, storage: Storage, halves: int) -> tuple[Tensor, ...]:
        w13 = Matrix((sizes.width,) * halves, sizes.hidden, dtype, is_expert=True)
        w2 = Matrix((sizes.hidden,), sizes.width, dtype, is_expert=True)
        return tuple(
            tensor(f"{name}_{leaf}", Role.ROUTED_EXPERTS, (count, *shape), element)
            for name, matrix in (("w13", w13), ("w2", w2))
            for leaf, shape, element in storage(name, matrix)
        )

    (created_sizes, creating), (loaded_sizes, _) = created, loaded
    needed_halves = 2 if block.gated else 1
    halves = 2 if doubles_w13 else needed_halves
    as_created, undoubled = tensors(*created, halves), total_bytes(tensors(*created, needed_halves))
    return ExpertShard(
        block,
        scheme,
        kernel,
        count,
        total_count,
        *loaded_sizes,
        w13_rows=halves * loaded_sizes.width,
        tensors=as_created,
        loaded=tensors(*loaded, halves),
        unpadded=unpadded,
        created=created_sizes,
        padding_bytes=undoubled - total_bytes(tensors(unpadded, creating, needed_halves)),
        doubled_bytes=total_bytes(as_created) - undoubled,
    )
