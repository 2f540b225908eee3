"""One rank's tensors for a module that is not a routed expert."""

from collections.abc import Iterator, Mapping

from moemem.model.quantization import Scheme
from moemem.model.tensors import Module, Parameter
from moemem.weights.formats import Matrix, repack_for_marlin, store
from moemem.weights.sharding import local_size
from moemem.weights.tensors import Tensor, tensor


def module_tensors(
    module: Module, scheme: Scheme | None, tp: int, dtypes: Mapping[str, str], *, marlin: bool
) -> Iterator[Tensor]:
    """With `marlin`, as they are once repacked for a GPU that has no FP8 arithmetic."""
    dtype = dtypes.get(module.dtype, module.dtype)
    if isinstance(module, Parameter):
        shape = tuple(local_size(dim, tp) for dim in module.shape)
        yield tensor(module.name, module.role, shape, dtype)
        return
    parts = tuple(local_size(part, tp) for part in module.outputs)
    matrix = Matrix(parts, local_size(module.inputs, tp), dtype)
    stored = store(matrix, scheme)
    if scheme and marlin:
        stored = repack_for_marlin(stored, matrix, scheme)
    for leaf, shape, element in stored:
        yield tensor(f"{module.name}.{leaf}", module.role, shape, element)
    if module.bias:
        yield tensor(f"{module.name}.bias", module.role, (matrix.rows,), dtype)
