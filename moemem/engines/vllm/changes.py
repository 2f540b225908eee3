"""The settings that a search may try, each as flags to append."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from moemem.budget.prediction import Prediction, Workload
from moemem.engines import Lever
from moemem.engines.levers import LEAST_BATCH, LEAST_REQUESTS, LeverMaker
from moemem.engines.vllm.architectures import length_limits
from moemem.engines.vllm.deployment import VllmDeployment
from moemem.engines.vllm.flags.syntax import syntax
from moemem.engines.vllm.names import absences, newest_with
from moemem.engines.vllm.settings import Settings, chosen_kv_dtype, resolve
from moemem.engines.vllm.weights.rank import doubled_w13_fixed_in
from moemem.errors import Refused
from moemem.model.blocks.latent import LatentAttention
from moemem.units import GIB, ceil_div, halvings

_LEAST_PLANNED_BATCH = 2048  # vLLM's own default on its smallest cards
_HIGHEST_PERCENT = 98
_MOST_OFFLOADED_SHARE = 1 / 2
_LOWEST_SHARE = 7 / 8  # of the present utilization
_make = LeverMaker(syntax)


def levers(
    workload: Workload, deployment: VllmDeployment, prediction: Prediction | None
) -> Iterator[Lever]:
    model, options, release = workload.model, deployment.options, deployment.release
    longest = length_limits(model, release)[1] or 0
    if prediction:
        settings = resolve(model, deployment)
        longest = settings.max_model_len - 1
        if prediction.weights.doubled_bytes:
            yield _make.release("fault_fix", doubled_w13_fixed_in(release))
        yield from _tuning_levers(workload, deployment, settings)
    else:
        with suppress(Refused):
            yield from _planned_limits(workload, deployment, resolve(model, deployment))
    if options.moe_backend:
        yield _make.flag("speed", "moe-backend", ["auto"], "let vLLM pick the MoE back end")
    if options.moe_backend and deployment.speculation and not options.draft_moe_backend:
        own = {**options.speculative_config, "moe_backend": "auto"}
        yield _make.flag("speed", "speculative-config", [own], "let vLLM pick the draft's back end")
    yield _make.release("release", newest_with(options.missing_flags))

    yield _make.context(workload, longest)
    if deployment.gpu.has_fp8 and not chosen_kv_dtype(model, deployment):
        # Older releases cannot split a latent cache that is in FP8.
        is_split = deployment.context_shards > 1 and model.has(LatentAttention)
        is_possible = release.support.latent_dcp_takes_fp8 or not is_split
        is_planned = is_possible and not deployment.states("kv-cache-dtype")
        yield _make.flag("service", "kv-cache-dtype", ["fp8"], "cache KV in FP8", is_planned)
    lacks_flag = absences(["language-model-only"], release.version)
    if model.vision and not (options.language_model_only or lacks_flag):
        yield _make.text_only()
    if not (model.quantization or options.quantization):
        yield _make.fp8_weights()
    if prediction and not prediction.host_bytes:
        most = int(prediction.weights.resident_bytes * _MOST_OFFLOADED_SHARE / GIB)
        summary = "keep {} GiB of each GPU's weights in host memory, which is far slower"
        yield _make.flag("service", "cpu-offload-gb", range(1, most + 1), summary)


def _tuning_levers(
    workload: Workload, deployment: VllmDeployment, settings: Settings
) -> Iterator[Lever]:
    # Higher shares give room for KV, and lower ones room for warm-up.
    now = round(settings.gpu_memory_utilization * 100)
    percents = *range(now + 1, _HIGHEST_PERCENT + 1), *range(now - 1, int(now * _LOWEST_SHARE), -1)
    shares = [percent / 100 for percent in percents]
    yield _make.flag("utilization", "gpu-memory-utilization", shares, "use {} of each GPU")

    batch, least = settings.max_num_batched_tokens, deployment.options.max_num_seqs or 0
    yield _batch(halvings(batch, max(LEAST_BATCH, least)))

    wanted = ceil_div(workload.concurrency, deployment.layout.dp)
    fewer = range(settings.max_num_seqs - 1, max(wanted, LEAST_REQUESTS) - 1, -1)
    counts = [wanted] if wanted > settings.max_num_seqs else fewer
    yield _sequences(counts)
    if settings.cudagraph_mode != "NONE":
        yield _make.flag("speed", "enforce-eager", [True], "capture no CUDA graphs")


def _planned_limits(
    workload: Workload, deployment: VllmDeployment, settings: Settings
) -> Iterator[Lever]:
    """A plan moves only the limits that the user left open, and to round numbers."""
    options, sequences = deployment.options, settings.max_num_seqs
    wanted = ceil_div(workload.concurrency, deployment.layout.dp)
    if not options.max_num_batched_tokens and options.enable_chunked_prefill is not False:
        least = max(_LEAST_PLANNED_BATCH, wanted, sequences)
        batches = halvings(settings.max_num_batched_tokens, least)
        yield _batch(batches, is_planned=True)
    if not options.max_num_seqs:
        fewer = halvings(sequences, max(wanted, LEAST_REQUESTS))
        yield _sequences([wanted] if wanted > sequences else fewer, is_planned=True)


def _batch(sizes: Sequence[int], is_planned: bool = False) -> Lever:
    return _make.flag("speed", "max-num-batched-tokens", sizes, "batch {:,} tokens", is_planned)


def _sequences(counts: Sequence[int], is_planned: bool = False) -> Lever:
    return _make.requests("max-num-seqs", counts, "sequence", is_planned)
