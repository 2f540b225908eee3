"""The layouts and settings that a search may try, each as flags to append."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from moemem.budget.prediction import Prediction, Workload
from moemem.engines import Change, Cost, Lever
from moemem.engines.levers import LEAST_BATCH, LEAST_REQUESTS, MOST_STAGES, LeverMaker
from moemem.engines.sglang.deployment import SglangDeployment
from moemem.engines.sglang.flags.syntax import syntax
from moemem.engines.sglang.memory.failures import FRACTIONS, safe_fraction
from moemem.engines.sglang.memory.start import simulate
from moemem.engines.sglang.precision import kv_dtype
from moemem.engines.sglang.releases import RELEASES, Quirk
from moemem.engines.sglang.weights.build import has_fp4_experts
from moemem.engines.sglang.weights.experts import is_expanded
from moemem.engines.sglang.weights.rank import DOUBLED_W13_FIXED_IN, rank_weights
from moemem.errors import Refused
from moemem.hardware import Gpu
from moemem.model.blocks.feed_forward import Experts
from moemem.model.blocks.recurrent import RECURRENT_BLOCKS
from moemem.units import ceil_div, halvings
from moemem.weights.layout import Layout, Rank

_HIGH_FRACTION = 0.94  # where none is safe as things stand
_make = LeverMaker(syntax)


def layouts(
    workload: Workload, deployment: SglangDeployment, counts: Iterable[int]
) -> Iterator[Change]:
    weights = _weights_alone(workload, deployment)
    for count in counts:
        if weights < count * deployment.gpu.memory_bytes:
            for layout in _layouts_of(
                count, deployment.gpu, has_experts=workload.model.has(Experts)
            ):
                yield deployment.layout_change(layout)


def _weights_alone(workload: Workload, deployment: SglangDeployment) -> int:
    try:
        alone = deployment.changed(deployment.layout_change(Layout()))
        return rank_weights(workload.model, alone, Rank()).parameter_bytes
    except Refused:
        return 0


def _layouts_of(count: int, gpu: Gpu, *, has_experts: bool) -> Iterator[Layout]:
    """The simplest first: TP alone, then with EP, then with attention DP too, and last with PP."""

    def grouped(tp: int, replicas: int = 1, stages: int = 1, *, ep: bool) -> Layout:
        group = tp * replicas
        return Layout(tp, replicas, stages, ep and group > 1, group, group if ep else 1)

    sizes = gpu.tp_sizes(count)
    if count in sizes:
        yield grouped(count, ep=False)
    # A group exchanges tokens in every layer, which takes the network of a data-centre node.
    if has_experts and count > 1 and (count <= gpu.node_gpus or gpu.has_fast_links):
        yield from (grouped(tp, count // tp, ep=True) for tp in dict.fromkeys([sizes[0], 1]))
    for tp in sizes:
        if 1 < count // tp <= MOST_STAGES:
            yield grouped(tp, stages=count // tp, ep=has_experts)


def levers(
    workload: Workload, deployment: SglangDeployment, prediction: Prediction | None
) -> Iterator[Lever]:
    model, args = workload.model, deployment.args
    longest, narrower_cache = model.max_length or 0, []
    is_open = not args.kv_cache_dtype and "fp8" not in kv_dtype(model, deployment)
    if deployment.gpu.has_fp8 and is_open:
        narrower_cache.append(
            _make.flag(
                "service", "kv-cache-dtype", ["fp8_e4m3"], "cache KV in FP8", is_planned=True
            )
        )
    if prediction:
        longest = prediction.settings.max_model_len - 1
        if prediction.weights.doubled_bytes:
            yield _make.release("fault_fix", DOUBLED_W13_FIXED_IN)
        shards = [shard for _, shard in prediction.weights.moe_parts]
        if any(is_expanded(s.scheme, s.kernel) or s.kernel == "triton_kernel" for s in shards):
            yield _marlin("fault_fix")
        yield from _tuning_levers(workload, deployment, prediction)
    else:
        with suppress(Refused):
            yield from _planned_limits(workload, deployment, narrower_cache)
        if has_fp4_experts(model) and not args.moe_runner_backend:
            yield _marlin("speed")
    if args.moe_runner_backend:
        yield _make.flag("speed", "moe-runner-backend", ["auto"], "let SGLang pick the MoE runner")
    spans = [span for span, _ in args.missing.values()]
    having = [each for each in RELEASES if spans and all(map(each.within, spans))]
    yield _make.release("release", max(having, default=None))

    yield _make.context(workload, longest)
    yield from narrower_cache
    if model.has(*RECURRENT_BLOCKS) and not args.mamba_ssm_dtype:
        yield _make.flag("service", "mamba-ssm-dtype", ["bfloat16"], "keep states in 16 bits")
    if model.vision and Quirk.LANGUAGE_MODEL_ONLY in deployment.quirks(model):
        yield _make.text_only()
    if not (model.quantization or args.quantization):
        yield _make.fp8_weights()


def _tuning_levers(
    workload: Workload, deployment: SglangDeployment, prediction: Prediction
) -> Iterator[Lever]:
    # The highest safe one gives the pools the most. A higher may be safe beside other changes.
    settings, replicas = prediction.settings, deployment.layout.sharing_replicas
    safe = prediction.safe_fraction()
    higher = [
        each
        for each in reversed(FRACTIONS[::2])
        if each > (safe.fraction if safe else _HIGH_FRACTION)
    ]
    yield _fraction([safe.fraction, *higher] if safe else higher)

    chunks = halvings(settings.max_num_batched_tokens, LEAST_BATCH)
    yield _make.flag(
        "speed", "chunked-prefill-size", [size * replicas for size in chunks], "batch {:,} tokens"
    )
    wanted = ceil_div(workload.concurrency, deployment.layout.dp)
    fewer = halvings(settings.max_num_seqs, max(wanted, LEAST_REQUESTS))
    counts = [wanted] if wanted > settings.max_num_seqs else fewer
    yield _requests([count * replicas for count in counts])
    if workload.model.has(*RECURRENT_BLOCKS) and not deployment.args.disable_radix_cache:
        yield _make.flag("speed", "disable-radix-cache", [True], "cache no prefixes")
    for phase in ("prefill", "decode"):
        yield _make.flag(
            "speed", f"disable-{phase}-cuda-graph", [True], f"capture no {phase} graphs"
        )


def _planned_limits(
    workload: Workload, deployment: SglangDeployment, others: Sequence[Lever]
) -> Iterator[Lever]:
    """A plan moves only the limits that the user left open. Its fraction suits `others` too."""
    args, layout = deployment.args, deployment.layout
    pulled = (lever.change(lever.values[-1]) for lever in others)
    start = simulate(workload, deployment.changed(*pulled))  # more tokens leave less outside
    wanted = ceil_div(workload.concurrency, layout.dp)
    if not args.max_running_requests and wanted > start.pools.wanted_requests > 0:
        yield _requests([wanted * layout.sharing_replicas], is_planned=True)
    if not args.mem_fraction_static and (safe := safe_fraction(start)):
        steps = [each for each in reversed(FRACTIONS[::2]) if start.fraction < each < safe.fraction]
        yield _fraction([*steps, safe.fraction], is_planned=True)


def _marlin(cost: Cost) -> Lever:
    return _make.flag(cost, "moe-runner-backend", ["marlin"], "run the experts on Marlin")


def _fraction(shares: Sequence[float], is_planned: bool = False) -> Lever:
    summary = "give the weights and pools {} of the free memory"
    return _make.flag("utilization", "mem-fraction-static", shares, summary, is_planned)


def _requests(counts: Sequence[int], is_planned: bool = False) -> Lever:
    return _make.requests("max-running-requests", counts, "request", is_planned)
