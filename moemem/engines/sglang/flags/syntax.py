"""How SGLang's commands and images are spelled, for `launch` and the command line."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from moemem.engines import all_syntaxes
from moemem.engines.sglang.flags.catalog import GRAMMAR, role_of, variables
from moemem.engines.words import own_flags
from moemem.engines.writing import command_line
from moemem.errors import InputError
from moemem.launch import Launch, Syntax
from moemem.weights.layout import Layout

if TYPE_CHECKING:
    from moemem.engines.sglang.flags.options import ServerArgs

_OFFICIAL_IMAGE = "lmsysorg/sglang"
_COMMON_FLAGS = (
    ("--tp, --ep, --pp-size N", "Tensor, expert and pipeline parallel size."),
    ("--attn-dp-size N", "Replicate attention within the TP group."),
    ("--mem-fraction-static F", "The share of free memory for weights and pools."),
    ("--context-length N", "Such as 8192, 32k or 32Ki."),
    ("--chunked-prefill-size N", "Tokens in one batch."),
    ("--max-running-requests N", "Requests in one batch."),
    ("--kv-cache-dtype NAME", "Such as fp8_e4m3."),
    ("-- sglang serve ...", "A whole command. Flags alone need --engine sglang."),
)
# What `sglang serve` and Dynamo's worker keep for themselves. None of it takes GPU memory.
_LAUNCHERS_SWITCHES = r"dry-run|use-sglang-tokenizer|durable-kv-events"
_LAUNCHERS_VALUES = (
    r"model-type|dyn-[\w-]+|migration-limit|namespace|endpoint(-types)?|discovery-backend"
    r"|(request|event)-plane|store-kv|custom-jinja-template|enable-local-indexer"
)
# Each flag that takes a credential, and the variable that is printed in its place.
_SECRET_FLAGS = {
    "api-key": "SGLANG_API_KEY",
    "admin-api-key": "SGLANG_ADMIN_API_KEY",
    "ssl-keyfile-password": "SSL_KEYFILE_PASSWORD",
    "watermark-config": "WATERMARK_CONFIG",
}
# The values that a search gives a flag to undo it.
_DEFAULTS = {
    **dict.fromkeys(("tp-size", "ep-size", "pp-size", "dp-size", "attn-dp-size", "nnodes"), "1"),
    "moe-runner-backend": "auto",
}


def layout_options(layout: Layout, *, old_spelling: bool = False) -> dict[str, int]:
    """A layout with no group of its own is taken as one group. So all its replicas are attention's.

    Before --attn-dp-size, --dp-size counted those, if a switch said so.
    """
    group, replicas = layout.expert_tp * layout.ep, layout.sharing_replicas
    sizes = {"tp-size": group, "ep-size": layout.ep, "pp-size": layout.pp}
    if old_spelling:
        return sizes | {"dp-size": layout.dp, "enable-dp-attention": replicas > 1}
    return sizes | {"attn-dp-size": replicas, "dp-size": layout.dp // replicas}


def words_of(config: Mapping[Any, Any]) -> list[str]:
    return GRAMMAR.words_of({str(key).replace("_", "-"): value for key, value in config.items()})


def _write(launch: Launch) -> str:
    program, arguments = "sglang serve --model-path", GRAMMAR.split_arguments(launch.flags)
    return command_line(launch, program, arguments, secrets=_SECRET_FLAGS, defaults=_DEFAULTS)


def _serve_words(entry: str, words: list[str]) -> list[str]:
    if entry.startswith("-m") and words and not words[0].startswith("-"):
        raise InputError(f"`python {shlex.join(entry.split())}` takes its model in --model-path.")
    return own_flags(words, _LAUNCHERS_SWITCHES, _LAUNCHERS_VALUES)[1]


def _is_own_image(image: str) -> bool:
    name = image.rpartition("/")[2].lower()
    return "sglang" in name and not re.search("router|gateway|operator|exporter|proxy", name)


def _image_version(image: str) -> str:
    """`latest` where the tag names no SGLang release. Other projects' images number their own."""
    name, _, tag = image.partition("@")[0].rpartition(":")
    release = re.search(r"(?:^|[-_])v?(\d+\.\d+\.\d+)", tag)
    return release[1] if release and name.endswith(_OFFICIAL_IMAGE) else "latest"


def _parsed(flags: Sequence[str]) -> "ServerArgs | None":
    from moemem.engines.sglang.flags.options import parse_flags  # most commands are vLLM's
    from moemem.engines.sglang.releases import NEWEST

    try:
        return parse_flags(GRAMMAR.split_positionals(flags)[1], {}, NEWEST)
    except InputError:
        return None


def _read_alike(first: Sequence[str], second: Sequence[str]) -> bool:
    one = _parsed(first)
    return one is not None and one == _parsed(second)


def _is_memory_flag(word: str) -> bool:
    flag = GRAMMAR.spellings().get("--tp-size" if word == "--tp" else word.partition("=")[0])
    return flag is not None and flag.name != "model" and role_of(flag.name) != "harmless"


def _chosen_devices(words: Sequence[str]) -> str | None:
    from moemem.engines.sglang.deployment import layout_of

    args = _parsed(words)
    if args is None or (args.base_gpu_id, args.gpu_id_step) == (0, 1):
        return None
    local = range(max(1, layout_of(args).gpus // args.nnodes))
    return ",".join(str(args.base_gpu_id + args.gpu_id_step * index) for index in local)


syntax = Syntax(
    engine="sglang",
    title="SGLang",
    all_syntaxes=all_syntaxes,
    command_sign=(
        r"\bsglang\s+serve\b|\bsglang\.launch_server\b|\bdynamo\.sglang\b|\blmsysorg/sglang\b"
    ),
    log_sign=(
        r"server_args=(ServerArgs\(|\{)|Load weight (begin|end)|Init torch distributed"
        r"|max_total_num_tokens=|/sglang/srt/|sglang serve: error"
    ),
    program=("sglang", "serve"),
    entry_pattern=r"(.*/)?sglang serve|-m (sglang\.launch_server|dynamo\.sglang)",
    entry_forms="`sglang serve`, `python -m sglang.launch_server`",
    serve_words=_serve_words,
    other_jobs_pattern=(
        r"\bsglang\.(bench_\w+|compile_deep_gemm)|\bsglang_router\b"
        r"|\b(hf|huggingface-cli) download\b|\bdynamo\.(frontend|planner|router)"
    ),
    other_engines_pattern=r"llama[-._]?cpp|vllm",
    is_own_image=_is_own_image,
    image_version=_image_version,
    image_entrypoint=lambda image: None if _OFFICIAL_IMAGE in image else (),
    variable_names=variables,
    relevant_variables=lambda given: {name: given[name] for name in variables() if given.get(name)},
    split_positionals=GRAMMAR.split_positionals,
    split_models=GRAMMAR.split_models,
    with_config_file=GRAMMAR.with_config_file,
    words_of=words_of,
    read_alike=_read_alike,
    is_memory_flag=_is_memory_flag,
    chosen_devices=_chosen_devices,
    layout_flags=lambda layout: words_of(layout_options(layout)),
    context_flag="context-length",
    gpu_flags="--tp, --dp and --pp-size",
    write=_write,
    flag_names=lambda prefix: sorted(n for n in GRAMMAR.spellings() if n.startswith(prefix)),
    common_flags=_COMMON_FLAGS,
)
