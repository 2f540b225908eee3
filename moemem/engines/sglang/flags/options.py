"""What an SGLang command asks for, under the flags' own names. None stands for a default."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from moemem.engines.sglang.flags.catalog import (
    GRAMMAR,
    absence,
    flag_spans,
    is_inert,
    role_of,
    spans,
    variables,
)
from moemem.engines.values import (
    GivenFlags,
    count,
    count_or_zero,
    counts,
    fraction,
    json_object,
    label,
    ranks,
    whole,
)
from moemem.engines.values import flag_field as _flag
from moemem.engines.versions import Version
from moemem.errors import InputError, did_you_mean

_SUFFIXES = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
_MOST_TOKENS = 2**32
_LARGEST_GRAPH = 2**17
_SPECULATION = (
    "EAGLE",
    "EAGLE3",
    "NEXTN",
    "STANDALONE",
    "NGRAM",
    "DFLASH",
    "DSPARK",
    "DFLY",
    "UNO",
)
_INSTEAD = {
    "enable-dp-attention": "--attn-dp-size N in place of --dp-size N",
    "attn-dp-size": "--dp-size N --enable-dp-attention",
    "disable-cuda-graph": "--disable-decode-cuda-graph --disable-prefill-cuda-graph",
    "disable-piecewise-cuda-graph": "--disable-prefill-cuda-graph",
    "cuda-graph-max-bs": "--cuda-graph-max-bs-decode",
    "cuda-graph-bs": "--cuda-graph-bs-decode",
}


def _tokens(value: Any) -> int:
    match = re.fullmatch(r"(\d{1,12}(?:\.\d{1,9}(?=[kMG]$))?)(\w*)", str(value).strip())
    number = int(Decimal(match[1]) * _SUFFIXES.get(match[2], 0)) if match else 0
    if not 0 < number <= _MOST_TOKENS:
        raise ValueError("a count of tokens, such as 8192, 32k (32,000) or 32Ki (32,768).")
    return number


def _chunk(value: Any) -> int:
    return -1 if str(value) == "-1" else _tokens(value)


def _ratio(value: Any) -> float:
    with suppress(ValueError):
        if 0 < (number := float(value)) < 2**20:
            return number
    raise ValueError("a number above 0, such as 0.9.")


def _one_of(choices: Callable[[], Sequence[str]], spell: Callable[[Any], str] = str) -> Any:
    def read(value: Any) -> str | None:
        if (name := spell(value)) not in choices():
            raise ValueError(f"one of {', '.join(choices())}.{did_you_mean(name, choices())}")
        return None if name in ("auto", "none", "null") else name

    return read


def _choice(name: str, *other_names: str) -> Any:
    return _flag(_one_of(lambda: sorted(spans("choices", name))), *other_names)


def _switch(*other_names: str) -> Any:
    return _flag(bool, *other_names, default=False)


_graph_size = whole(1, _LARGEST_GRAPH)


@dataclass(frozen=True)
class ServerArgs:
    revision: str | None = _flag(str)
    json_model_override_args: Mapping[str, Any] | None = _flag(json_object)
    dtype: str | None = _choice("dtype")
    quantization: str | None = _choice("quantization")
    load_format: str | None = _choice("load-format")
    kv_cache_dtype: str | None = _choice("kv-cache-dtype")
    context_length: int | None = _flag(_tokens)

    tp_size: int = _flag(ranks, default=1)
    pp_size: int = _flag(ranks, default=1)
    dp_size: int = _flag(ranks, default=1)
    attn_dp_size: int = _flag(ranks, default=1)
    ep_size: int = _flag(ranks, default=1)
    nnodes: int = _flag(ranks, default=1)
    use_ray: bool = _switch()
    base_gpu_id: int = _flag(whole(0, 4096), default=0)
    gpu_id_step: int = _flag(ranks, default=1)
    enable_dp_attention: bool = _switch()
    enable_dp_lm_head: bool = _switch()
    enable_symm_mem: bool = _switch()
    disaggregation_mode: str | None = _choice("disaggregation-mode")

    moe_dense_tp_size: int | None = _flag(ranks)
    moe_a2a_backend: str | None = _choice("moe-a2a-backend")
    moe_runner_backend: str | None = _choice("moe-runner-backend")
    deepep_mode: str | None = _choice("deepep-mode")
    ep_num_redundant_experts: int = _flag(count_or_zero, default=0)
    disable_shared_experts_fusion: bool = _switch()
    enforce_shared_experts_fusion: bool = _switch()
    enable_two_batch_overlap: bool = _switch()
    enable_single_batch_overlap: bool = _switch()

    mem_fraction_static: float | None = _flag(fraction)
    max_total_tokens: int | None = _flag(_tokens)
    max_running_requests: int | None = _flag(count)
    chunked_prefill_size: int | None = _flag(_chunk)
    max_prefill_tokens: int = _flag(_tokens, default=16384)
    page_size: int | None = _flag(count)
    swa_full_tokens_ratio: float | None = _flag(fraction)
    disable_hybrid_swa_memory: bool = _switch()
    disable_radix_cache: bool = _switch()
    disable_overlap_schedule: bool = _switch()
    disable_chunked_prefix_cache: bool = _switch()
    max_mamba_cache_size: int | None = _flag(count)
    mamba_ssm_dtype: str | None = _choice("mamba-ssm-dtype")
    mamba_full_memory_ratio: float | None = _flag(_ratio)
    mamba_radix_cache_strategy: str | None = _choice(
        "mamba-radix-cache-strategy", "mamba-scheduler-strategy"
    )
    attention_backend: str | None = _choice(
        "attention-backend", "decode-attention-backend", "prefill-attention-backend"
    )
    dsa_decode_backend: str | None = _flag(str, "nsa-decode-backend")
    dsa_prefill_backend: str | None = _flag(str, "nsa-prefill-backend")

    disable_decode_cuda_graph: bool = _switch("disable-cuda-graph")
    disable_prefill_cuda_graph: bool = _switch("disable-cuda-graph", "disable-piecewise-cuda-graph")
    disable_cuda_graph_padding: bool = _switch()
    cuda_graph_backend_decode: str | None = _choice("cuda-graph-backend-decode")
    cuda_graph_backend_prefill: str | None = _choice("cuda-graph-backend-prefill")
    cuda_graph_max_bs_decode: int | None = _flag(_graph_size, "cuda-graph-max-bs")
    cuda_graph_max_bs_prefill: int | None = _flag(_graph_size, "piecewise-cuda-graph-max-tokens")
    cuda_graph_bs_decode: tuple[int, ...] | None = _flag(counts, "cuda-graph-bs")
    cuda_graph_bs_prefill: tuple[int, ...] | None = _flag(counts, "piecewise-cuda-graph-tokens")

    speculative_algorithm: str | None = _flag(
        _one_of(lambda: _SPECULATION, lambda v: str(v).upper())
    )
    speculative_draft_model_path: str | None = _flag(str)
    speculative_num_steps: int | None = _flag(whole(0, 4096))
    speculative_eagle_topk: int | None = _flag(ranks)
    speculative_num_draft_tokens: int | None = _flag(ranks, "speculative-dflash-block-size")
    speculative_dspark_block_size: int | None = _flag(ranks)
    speculative_moe_runner_backend: str | None = _choice("speculative-moe-runner-backend")

    enable_multimodal: bool = _switch()
    disable_multimodal: bool = _switch()
    language_only: bool = _switch()
    language_model_only: bool = _switch()
    mm_enable_dp_encoder: bool = _switch()
    mm_feature_transport: str | None = _choice("mm-feature-transport")

    environment: Mapping[str, str] = field(default_factory=dict)  # the variables that are sized
    unsized: Mapping[str, str] = field(default_factory=dict)  # the role of each, by its label
    # For each flag or choice that the release lacks: the span of those that have it, and why not.
    missing: Mapping[str, tuple[str, str]] = field(default_factory=dict)

    def variable(self, name: str, default: int) -> int:
        return int(self.environment.get(name, default))

    def is_set(self, variable: str) -> bool:
        return not is_inert(variable, self.environment.get(variable, ""))


def parse_flags(
    flags: Sequence[str], environment: Mapping[str, str], version: Version
) -> ServerArgs:
    """The file of `--config` must be spelled out among the flags."""
    given = GivenFlags((each.name, each.value) for each in GRAMMAR.only_flags(flags))
    given.pop("model", None)
    missing = dict(_missing(given, version))
    unsized = {f"--{name}": role_of(name) for name in given if not is_inert(name, given[name])}
    known = [name for name, span in spans("variables", "names").items() if version.within(span)]
    given |= {name: environment[name] for name in known if environment.get(name)}
    for role in ("bounded", "unbounded"):
        unsized |= {name: role for name in variables(role) if not is_inert(name, given.get(name))}
    given |= _graph_config(given)
    readers: dict[str, Callable[[Any], object]] = dict.fromkeys(variables("text"), str.strip)
    readers |= dict.fromkeys(variables("integer"), whole(0, 2**40))
    return ServerArgs(
        **dict(given.fields_of(ServerArgs)),
        environment={n: str(given.read(read, n)) for n, read in readers.items() if n in given},
        unsized={name: role for name, role in unsized.items() if role.endswith("bounded")},
        missing=missing,
    )


def _graph_config(given: GivenFlags) -> dict[str, Any]:
    """The JSON form wins over the flags that it stands for."""
    phases = given.read(json_object, "cuda-graph-config") or {}
    if not all(name in ("decode", "prefill") and isinstance(v, dict) for name, v in phases.items()):
        raise InputError('--cuda-graph-config holds objects under "decode" and "prefill".')
    return {
        f"cuda-graph-{key.replace('_', '-')}-{phase}": value
        for phase, keys in phases.items()
        for key, value in keys.items()
    }


def _missing(given: GivenFlags, version: Version) -> Iterator[tuple[str, tuple[str, str]]]:
    for name, value in given.items():
        needs = {label(name): flag_spans()[name]}
        if choice_span := spans("choices", name).get(str(value)):
            needs[f"{label(name)} {value}"] = choice_span
        for what, span in needs.items():
            if when := absence(span, version):
                advice = f" Use {_INSTEAD[name]}." if name in _INSTEAD else ""
                why = f"SGLang {version} has no {what} ({when}), and will not start with it."
                yield what, (span, why + advice)
                break
