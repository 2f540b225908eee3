"""A command's flags after SGLang's defaults, which follow the card and never the model's size."""

from typing import NamedTuple

from moemem.data import bundled_toml
from moemem.engines.sglang.deployment import SglangDeployment
from moemem.engines.sglang.precision import kv_dtype
from moemem.engines.sglang.releases import Quirk
from moemem.engines.sglang.weights.build import is_multimodal
from moemem.errors import Refused, UnsupportedError
from moemem.hardware import SM100
from moemem.model.blocks.compressed import CompressedAttention
from moemem.model.blocks.latent import LatentAttention
from moemem.model.description import Model
from moemem.units import KIB, MIB, round_up

_LONGER_CONTEXT = "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN"
_KEPT_BACK_MIB = 512  # assumed; the driver keeps 468 to 729 of the cards whose totals are listed
_REQUESTS_WITH_A_DRAFT, _REQUESTS_WITH_COMPRESSION = 48, 256
_PAGE_OF_BACKEND = {"trtllm_mha": 64, "trtllm_mla": 64, "cutedsl_mla": 64, "flashmla": 64}
_SPARSE_PAGE, _COMPRESSED_PAGE = 64, 256
# The steps between captured sizes, each up to a size (arg_groups/cuda_graph_hook.py).
_ENDLESS = 2**31
_DECODE_STEPS = {2: 1, 16: 4, 256: 8, 512: 16, _ENDLESS: 32}
_VERIFY_STEPS = {8: 1, 32: 2, 40: 8, 64: 4, 256: 8, _ENDLESS: 16}
_PREFILL_STEPS = {32: 4, 256: 16, 512: 32, 1024: 64, 4096: 256, _ENDLESS: 512}
_DEEPEP_GRAPH_TOKENS, _DEEPEP_MULTIPLE = 2048, 8
_BASELINE_ENCODER = 24, 1024  # the depth and width that the fraction's factor for images is set by


class ResolvedArgs(NamedTuple):
    context_length: int
    kv_cache_dtype: str
    page_size: int
    chunk: int  # the tokens of one step, in one attention replica
    max_running_requests: int | None  # in one attention replica; None leaves it to the pools
    draft_tokens: int  # verified for a request at once; 0 without speculation
    decode_graphs: tuple[int, ...]  # in requests; those above the request limit are dropped later
    prefill_graphs: tuple[int, ...]  # in tokens
    mem_fraction_static: float


def max_model_len(model: Model, deployment: SglangDeployment) -> int:
    asked, longest = deployment.args.context_length, model.max_length
    if asked and longest and asked > longest and not deployment.args.is_set(_LONGER_CONTEXT):
        raise Refused(
            f"--context-length {asked:,} is longer than the model's {longest:,}. SGLang takes it "
            f"only with {_LONGER_CONTEXT}=1.",
            kind="flags",
        )
    if length := asked or longest:
        return length
    raise UnsupportedError("The config names no context length. Give --context-length.")


def resolve(model: Model, deployment: SglangDeployment) -> ResolvedArgs:
    args, replicas = deployment.args, deployment.layout.sharing_replicas
    rows = deployment.rules.card_defaults
    _, usual_chunk, *graphs = next(row for row in rows if _card_mib(deployment) < row[0] * KIB)
    chunk = args.chunked_prefill_size or usual_chunk
    largest = _largest_decode_graph(graphs[args.tp_size >= 4], deployment)
    decode, prefill = _decode_graphs(largest, deployment), _prefill_graphs(model, chunk, deployment)
    requests = args.max_running_requests or _usual_requests(model, deployment)
    resolved = ResolvedArgs(
        context_length=max_model_len(model, deployment),
        kv_cache_dtype=kv_dtype(model, deployment),
        page_size=_page_size(model, deployment),
        chunk=max(1, chunk // replicas) if chunk > 0 else args.max_prefill_tokens,
        max_running_requests=requests and max(1, requests // replicas),
        draft_tokens=getattr(deployment.speculation, "num_speculative_tokens", 0),
        decode_graphs=decode,
        prefill_graphs=tuple(size for size in prefill if size <= chunk // replicas or chunk < 0),
        mem_fraction_static=args.mem_fraction_static or 0,
    )
    if args.mem_fraction_static:
        return resolved
    counted = (
        resolved
        if deployment.rules.divides_before_fraction
        else resolved._replace(prefill_graphs=prefill)
    )
    reserved = _reserved_mib(model, counted, largest, deployment)
    fraction = round(1 - reserved / _card_mib(deployment), 3) * _factor_for_images(
        model, deployment
    )
    return resolved._replace(mem_fraction_static=fraction)


def _card_mib(deployment: SglangDeployment) -> float:
    """The defaults follow nvidia-smi's total, which is more than CUDA's.

    Drivers differ a little in what they keep back, which changes CUDA's total and not this one.
    """
    gpu, totals = deployment.gpu, bundled_toml("sglang/budget")["nvidia_smi_total_mib"]
    for_cuda, listed = gpu.memory_bytes / MIB, int(totals.get(gpu.name, 0))
    return listed if 0 <= listed - for_cuda < 2 * _KEPT_BACK_MIB else for_cuda + _KEPT_BACK_MIB


def _usual_requests(model: Model, deployment: SglangDeployment) -> int | None:
    if model.has(CompressedAttention):
        return _REQUESTS_WITH_COMPRESSION
    return _REQUESTS_WITH_A_DRAFT if deployment.speculation else None


def _page_size(model: Model, deployment: SglangDeployment) -> int:
    args, quirks, latents = (
        deployment.args,
        deployment.quirks(model),
        [*model.blocks(LatentAttention)],
    )
    if model.has(CompressedAttention):
        return _COMPRESSED_PAGE
    if any(block.sparse for block in latents):
        pool = max(block.indexer.pool if block.indexer else 1 for block in latents)
        return _SPARSE_PAGE * (pool if deployment.rules.pools_index_keys else 1)
    if args.page_size or args.attention_backend:
        return args.page_size or _PAGE_OF_BACKEND.get(args.attention_backend or "", 1)
    is_sm100 = deployment.gpu.generation == SM100
    if Quirk.PAGES_OF_128 in quirks or (is_sm100 and Quirk.PAGES_OF_128_ON_SM100 in quirks):
        return 128
    is_paged = is_sm100 and Quirk.UNPAGED_ON_SM100 not in quirks
    return _PAGE_OF_BACKEND["trtllm_mha"] if is_paged else 1


def _sizes(steps: dict[int, int], largest: int) -> tuple[int, ...]:
    sizes: list[int] = []
    start = 0
    for end, step in steps.items():
        sizes += range(start - start % step + step, min(end, largest) + 1, step)
        start = end
    return tuple(sizes)


def _largest_decode_graph(usual: int, deployment: SglangDeployment) -> int:
    args, follows = deployment.args, deployment.rules.graphs_follow_requests
    if given := max(args.cuda_graph_bs_decode or [args.cuda_graph_max_bs_decode or 0]):
        return given
    if not args.max_running_requests or follows == "no":
        return usual
    if follows == "down":
        return min(usual, args.max_running_requests)
    return max(1, args.max_running_requests // deployment.layout.sharing_replicas)


def _decode_graphs(largest: int, deployment: SglangDeployment) -> tuple[int, ...]:
    args = deployment.args
    is_off = args.disable_decode_cuda_graph or args.disaggregation_mode == "prefill"
    if (args.cuda_graph_backend_decode or ("disabled" if is_off else "full")) == "disabled":
        return ()
    steps = _VERIFY_STEPS if deployment.speculation else _DECODE_STEPS
    sizes = _sizes({_ENDLESS: 1} if args.disable_cuda_graph_padding else steps, min(largest, 2**13))
    return args.cuda_graph_bs_decode or tuple(sorted({*sizes, largest}))


def _prefill_graphs(model: Model, chunk: int, deployment: SglangDeployment) -> tuple[int, ...]:
    args, quirks, rules = deployment.args, deployment.quirks(model), deployment.rules
    is_dense_mla = any(not block.sparse for block in model.blocks(LatentAttention))
    is_off = (
        args.disable_prefill_cuda_graph
        or args.disaggregation_mode == "decode"
        or (args.pp_size > 1 and not rules.pipeline_has_prefill_graphs)
        or (is_dense_mla and not (rules.mla_has_prefill_graphs or model.vision))
        or (is_multimodal(model, deployment) and Quirk.MULTIMODAL_PREFILL_GRAPHS not in quirks)
        or args.enable_two_batch_overlap
        or args.moe_a2a_backend in ("mooncake", "nixl", "mori", "pplx")
        or Quirk.NO_PREFILL_GRAPHS in quirks
        or (Quirk.NO_PREFILL_GRAPHS_ON_SM100 in quirks and deployment.gpu.generation == SM100)
    )
    if (args.cuda_graph_backend_prefill or ("disabled" if is_off else "breakable")) == "disabled":
        return ()
    limits = [chunk, args.max_total_tokens or chunk, 2**17]
    if model.has(LatentAttention):
        limits.append(rules.mla_prefill_graph_tokens)
    has_deepep = args.moe_a2a_backend == "deepep"
    largest = args.cuda_graph_max_bs_prefill or (
        _DEEPEP_GRAPH_TOKENS if has_deepep else min(limits)
    )
    sizes = args.cuda_graph_bs_prefill or _sizes(_PREFILL_STEPS, largest)
    return (
        tuple(sorted({round_up(size, _DEEPEP_MULTIPLE) for size in sizes})) if has_deepep else sizes
    )


def _reserved_mib(
    model: Model, resolved: ResolvedArgs, largest_graph: int, deployment: SglangDeployment
) -> float:
    """What the default fraction leaves outside itself (arg_groups/memory_hook.py)."""
    args, replicas = deployment.args, deployment.layout.sharing_replicas
    tokens = resolved.chunk * (replicas if (args.chunked_prefill_size or 1) > 0 else 1)
    if args.disaggregation_mode == "decode":
        tokens = (args.max_running_requests or largest_graph) * (
            args.speculative_num_draft_tokens or 1
        )
    has_deepep = args.moe_a2a_backend == "deepep"
    gathers = replicas > 1 and args.disaggregation_mode != "prefill"
    prefill_graphs = 1536 if model.has(LatentAttention) else 8 * len(resolved.prefill_graphs)
    terms = {
        "base": 512 + 128 * args.tp_size * args.pp_size,
        "activations": 1.5 * max(tokens, 2048),
        "decode graphs": 2 * largest_graph * bool(resolved.decode_graphs),
        "attention DP": largest_graph * replicas * (4.5 if largest_graph > 300 else 3) * gathers,
        "prefill graphs": (prefill_graphs + 1024 * has_deepep) * bool(resolved.prefill_graphs),
    }
    floor = 10 * KIB if _card_mib(deployment) > 60 * KIB else 0
    return max(sum(terms.values()), floor) + 2048 * (has_deepep and bool(resolved.decode_graphs))


def _factor_for_images(model: Model, deployment: SglangDeployment) -> float:
    args, quirks = deployment.args, deployment.quirks(model)
    is_text_only = (
        args.language_only or args.language_model_only or args.disaggregation_mode == "decode"
    )
    if not (model.vision and is_multimodal(model, deployment)) or is_text_only:
        return 1
    usual_depth, usual_width = _BASELINE_ENCODER
    depth = usual_depth if Quirk.VISION_DEPTH_UNREAD in quirks else model.vision.depth
    width = usual_width if Quirk.VISION_WIDTH_UNREAD in quirks else model.vision.width
    complexity = depth * width**2 / (usual_depth * usual_width**2)
    return 0.95 * max(0.8, min(1.05, 1.1 - 0.1 * complexity))
