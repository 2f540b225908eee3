"""One rank's tensors for a module that is not a routed expert."""

from collections.abc import Iterator, Mapping

from moemem.engine.precision import ONLINE
from moemem.engine.refusals import Refused
from moemem.model.quantization import Scheme
from moemem.model.tensors import MODEL_DTYPE, Linear, Module, Parameter
from moemem.weights.formats import Matrix, repack_for_marlin, store
from moemem.weights.sharding import local_size
from moemem.weights.tensors import Tensor, tensor


def module_tensors(
    module: Module,
    scheme: Scheme | None,
    tp: int,
    dtypes: Mapping[str, str],
    *,
    marlin: bool = False,
) -> Iterator[Tensor]:
    """With `marlin`, as they are once repacked for a GPU that has no FP8 arithmetic."""
    dtype = dtypes.get(module.dtype, module.dtype)
    if isinstance(module, Parameter):
        yield tensor(
            module.name, module.role, tuple(local_size(d, tp) for d in module.shape), dtype
        )
        return
    parts = tuple(local_size(part, tp) for part in module.outputs)
    matrix = Matrix(parts, local_size(module.inputs, tp), dtypes[MODEL_DTYPE] if scheme else dtype)
    if scheme:
        _check_scales(module, matrix, scheme, tp)
    stored = repack_for_marlin(matrix, scheme) if scheme and marlin else store(matrix, scheme)
    for leaf, shape, element in stored:
        yield tensor(f"{module.name}.{leaf}", module.role, shape, element)
    if module.bias:
        yield tensor(f"{module.name}.bias", module.role, (matrix.rows,), dtype)


def _check_scales(module: Linear, matrix: Matrix, scheme: Scheme, tp: int) -> None:
    """A shard may not cut through weights that share a scale (quantization/utils/fp8_utils.py)."""
    if scheme.method == ONLINE and scheme.scales == "block":
        return
    rows, columns = scheme.block
    splits_inputs = tp > 1 and not isinstance(module.inputs, int)
    splits_outputs = tp > 1 and not isinstance(module.outputs[0], int)
    checked = [(size, rows) for size in (matrix.parts if splits_outputs else matrix.parts[:-1])]
    if splits_inputs or scheme.scales == "group":
        checked.append((matrix.columns, columns))
    for size, multiple in checked:
        if size % multiple:
            raise Refused(
                f"At TP{tp}, {module.name} has {size} channels on each rank, which cuts through "
                f"the checkpoint's {scheme}."
            )
