"""Fill `ServeOptions` from a command's flags and variables."""

from collections.abc import Mapping, Sequence
from typing import Any

from moemem.engines.values import GivenFlags, count_or_zero, counts, label, ranks, whole
from moemem.engines.vllm.flags import values
from moemem.engines.vllm.flags.catalog import is_inert, listed
from moemem.engines.vllm.flags.given import merge
from moemem.engines.vllm.flags.values import boolean, choice, json_object
from moemem.engines.vllm.flags.words import GRAMMAR
from moemem.engines.vllm.names import absences
from moemem.engines.vllm.options import Compilation, ServeOptions
from moemem.engines.vllm.releases import NEWEST, Version
from moemem.model.speculation import Speculation


def parse_flags(
    flags: Sequence[str], environment: Mapping[str, str] | None = None, version: Version = NEWEST
) -> ServeOptions:
    """Read flags as `vllm serve` does. The file of `--config` must be spelled out among them."""
    given = merge(GRAMMAR.only_flags(flags))
    missing = {
        name: f"vLLM {version} has no {label(name)} ({when}), and will not start with it."
        for name, when in absences(given, version).items()
    }
    warnings = list(missing.values())
    variables = relevant_variables(environment or {})
    given |= variables
    for name, when in absences(variables, version).items():
        if name in listed("variables", "outlive_removal") and when.startswith("removed"):
            continue
        del given[name]
        warnings.append(f"vLLM {version} ignores {name} ({when}).")
    _translate_old_flags(given)
    return ServeOptions(
        **dict(given.fields_of(ServeOptions)),
        hf_overrides=_hf_overrides(given),
        compilation=_compilation(given),
        speculation=_speculation(given),
        environment=_sized_variables(given),
        unsized=_unsized(given),
        uses_ray="ray" in map(given.get, ("distributed-executor-backend", "data-parallel-backend")),
        is_one_replica=bool(
            given.get("data-parallel-rank") or given.get("data-parallel-external-lb")
        ),
        warnings=tuple(warnings),
        missing_flags=missing,
    )


def relevant_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Those that touch memory, which leaves out every credential."""
    return {name: environment[name] for name in variable_names() if environment.get(name)}


def variable_names() -> list[str]:
    sized = listed("variables", "integer") + listed("variables", "text")
    return sized + listed("unsized", "variables")


def _translate_old_flags(given: GivenFlags) -> None:
    if given.get("enable-multimodal-encoder-data-parallel"):
        given["mm-encoder-tp-mode"] = "data"
    if given.read(boolean, "attention-config.use_fp4_indexer_cache"):
        given["attention-config.indexer_kv_dtype"] = "mxfp4"
    if given.read(boolean, "compilation-config.use_cudagraph") is False:
        given["compilation-config.cudagraph_mode"] = "none"
    if given.read(boolean, "compilation-config.full_cuda_graph"):
        given["compilation-config.cudagraph_mode"] = "full"
    match given.read(counts, "cuda-graph-sizes"):
        case (largest,):
            given["max-cudagraph-capture-size"] = largest
        case (*sizes,):
            given["cudagraph-capture-sizes"] = sizes


def _hf_overrides(given: GivenFlags) -> dict[str, Any]:
    overrides = given.read(json_object, "hf-overrides") or {}
    rope_scaling = given.read(json_object, "rope-scaling")
    return overrides | ({"rope_scaling": rope_scaling} if rope_scaling else {})


def _compilation(given: GivenFlags) -> Compilation:
    config = "compilation-config"
    graphs = given.read(choice("cudagraph-mode"), f"{config}.cudagraph_mode")
    return Compilation(
        mode=given.read(values.compilation_mode, f"{config}.mode", f"{config}.level"),
        cudagraph_mode=graphs and graphs.upper(),
        capture_sizes=given.read(
            counts, "cudagraph-capture-sizes", f"{config}.cudagraph_capture_sizes"
        ),
        max_capture_size=given.read(
            count_or_zero,
            "max-cudagraph-capture-size",
            f"{config}.max_cudagraph_capture_size",
        ),
        optimization_level=given.read(values.level, "optimization-level"),
    )


def _speculation(given: GivenFlags) -> Speculation | None:
    config = "speculative-config"
    speculation = Speculation(
        method=given.read(values.speculation_method, "spec-method", f"{config}.method"),
        num_speculative_tokens=given.read(ranks, "spec-tokens", f"{config}.num_speculative_tokens"),
        model=given.read(str, "spec-model", f"{config}.model"),
    )
    return None if speculation == Speculation(None) else speculation


def _sized_variables(given: GivenFlags) -> dict[str, str]:
    number = whole(0, 2**40)
    readers = dict.fromkeys(listed("variables", "integer"), lambda text: str(number(text)))
    readers |= dict.fromkeys(listed("variables", "text"), str.strip)
    return {name: text for name, read in readers.items() if (text := given.read(read, name))}


def _unsized(given: GivenFlags) -> dict[str, Any]:
    names = listed("unsized", "flags") + listed("unsized", "variables")
    if given.get("enable-lora"):
        names += listed("unsized", "lora")
    active = {name: given[name] for name in names if not is_inert(name, given.get(name))}
    return {label(name): _without_details(value) for name, value in active.items()}


def _without_details(value: Any) -> bool | int | float | str:
    """Numbers and names bound a flag's cost. JSON does not, and may hold a credential."""
    plain = values.json_or_text(value) if isinstance(value, str) else value
    return plain if isinstance(plain, int | float | str) and "{" not in str(plain) else True
