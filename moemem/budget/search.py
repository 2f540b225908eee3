"""The fewest GPUs of one kind that serve a workload, and the simplest way to use them."""

from collections.abc import Iterator

from moemem.budget.failures import find_failures
from moemem.budget.start import Start, simulate
from moemem.budget.worker import Workload
from moemem.engine.deployment import Deployment
from moemem.engine.layout import Layout
from moemem.engine.refusals import Refused
from moemem.model.blocks.feed_forward import Experts
from moemem.weights.rank import rank_weights

NODE_GPUS = 8
MOST_GPUS = 64
_MOST_STAGES = 8


def start_if_fits(workload: Workload, deployment: Deployment) -> Start | None:
    try:
        start = simulate(workload, deployment)
    except Refused:
        return None
    return None if find_failures(start, workload.concurrency) else start


def offers_fp8_kv(workload: Workload, deployment: Deployment) -> bool:
    """Where the card has FP8, and neither a flag nor the checkpoint has chosen the cache's dtype."""
    quantization = workload.model.quantization
    chosen = deployment.options.kv_cache_dtype or (quantization and quantization.kv_dtype)
    return not chosen and deployment.gpu.capability >= 89


def smallest(
    workload: Workload, deployment: Deployment, fewest: int = 1, most: int = MOST_GPUS
) -> Start | None:
    whole_nodes = range(NODE_GPUS, most + 1, NODE_GPUS)
    floor = _whole_weights(workload, deployment) / deployment.gpu.memory_bytes
    for count in sorted({1, 2, 4, *whole_nodes, most}):
        if max(fewest, floor) <= count <= most and (start := simplest(workload, deployment, count)):
            return start
    return None


def simplest(workload: Workload, deployment: Deployment, count: int) -> Start | None:
    layouts = _layouts(count, has_experts=any(workload.model.blocks(Experts)))
    starts = (start_if_fits(workload, deployment.with_layout(layout)) for layout in layouts)
    return next(filter(None, starts), None)


def _layouts(count: int, *, has_experts: bool) -> Iterator[Layout]:
    """TP alone first, then with EP, DP and last PP. TP stays within a node."""
    sizes = [tp for tp in range(NODE_GPUS, 0, -1) if count % tp == 0]
    if count <= NODE_GPUS:
        yield Layout(count)
    for tp in sizes:
        if has_experts and count > 1:
            yield Layout(tp, dp=count // tp, expert_parallel=True)
        elif tp < count:
            yield Layout(tp, dp=count // tp)
    for tp in sizes:
        if 1 < count // tp <= _MOST_STAGES:
            yield Layout(tp, pp=count // tp)
            if has_experts and tp > 1:
                yield Layout(tp, pp=count // tp, expert_parallel=True)


def _whole_weights(workload: Workload, deployment: Deployment) -> int:
    """No layout holds the parameters in less than one GPU would."""
    alone = deployment.with_layout(Layout())
    try:
        return rank_weights(workload.model, alone, alone.layout.rank(0)).parameter_bytes
    except Refused:
        return 0
