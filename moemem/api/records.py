"""A layout and one rank's weights as the records that results carry."""

from collections import Counter

from moemem.model.tensors import Role
from moemem.results import Parallelism
from moemem.results.estimate import MoeLayer, TensorSize, Weights
from moemem.weights.experts import ExpertShard
from moemem.weights.layout import Layout
from moemem.weights.rank import Part, RankWeights
from moemem.weights.tensors import Tensor, total_bytes


def parallelism_record(layout: Layout) -> Parallelism:
    return Parallelism(
        tp=layout.tp, dp=layout.dp, pp=layout.pp, expert_parallel=layout.expert_parallel
    )


def weights_record(weights: RankWeights) -> Weights:
    waste = weights.waste
    components = Counter({str(role): size for role, size in weights.bytes_by_role.items()})
    components.update(waste)
    components[Role.ROUTED_EXPERTS] -= sum(waste.values())
    return Weights(
        w13_bytes=weights.expert_bytes(lambda shard: shard.weight("w13").nbytes),
        w2_bytes=weights.expert_bytes(lambda shard: shard.weight("w2").nbytes),
        expert_bytes=weights.expert_bytes(lambda shard: total_bytes(shard.tensors)),
        parameter_bytes=weights.parameter_bytes,
        resident_bytes=weights.resident_bytes,
        components={name: size for name, size in components.most_common() if size},
    )


def layer_records(weights: RankWeights) -> tuple[MoeLayer, ...]:
    layers = []
    for part, shard in weights.moe_parts:
        if not part.is_draft:
            record = _layer(part, shard, weights.dtype)
            layers += [record.model_copy(update={"index": index}) for index in part.indices]
    return tuple(sorted(layers, key=lambda layer: layer.index))


def _layer(part: Part, shard: ExpertShard, dtype: str) -> MoeLayer:
    routers = [held for held in part.tensors if held.role is Role.ROUTERS]
    return MoeLayer(
        index=part.indices[0],
        gated=shard.block.gated,
        gating_evidence=shard.block.gating_evidence,
        format=str(shard.scheme or dtype),
        kernel=shard.kernel,
        experts=shard.count,
        total_experts=shard.total_count,
        tensors=tuple(map(_size, shard.tensors)),
        router=_size(routers[0]) if routers else None,
        bytes=total_bytes(shard.tensors),
        padding=_padding(shard),
        padding_bytes=shard.padding_bytes,
    )


def _size(tensor: Tensor) -> TensorSize:
    return TensorSize(name=tensor.name, shape=tensor.shape, dtype=tensor.dtype, bytes=tensor.nbytes)


def _padding(shard: ExpertShard) -> str | None:
    sizes = zip(("expert width", "hidden size"), shard.unpadded, shard.created, strict=True)
    return ", ".join(f"{what} {old} to {new}" for what, old, new in sizes if old != new) or None
