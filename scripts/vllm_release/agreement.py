"""Hold moemem's answer to a case against vLLM's."""

import json
from collections.abc import Iterator
from math import isclose
from typing import Any, get_args

import moemem
from moemem.api.inputs import load_source, make_deployment
from moemem.engines.vllm.kernel_table import KernelName
from moemem.weights.tensors import total_bytes
from scripts.vllm_release.tables import Answer, Case

# The weights of experts must be exact. Scales and the model's smallest tensors need not be.
TOLERANCES = {"w13": 0, "w2": 0, "experts": 1e-4, "parameters": 1e-3}
TOLERANCES |= dict.fromkeys(("buffers", "blocks", "requests"), 0)
REQUESTS_ROUNDING = 0.011


def disagreement(case: Case, version: str, theirs: Answer) -> str | None:
    try:
        ours = our_answer(case, version, with_cache=bool(theirs.get("blocks")))
    except moemem.MoememError as error:
        return f"moemem declines: {error}"
    if "refused" in ours or theirs["kernel"] == "refused":
        if "refused" not in ours:
            return "vLLM refuses, and moemem does not"
        return None if theirs["kernel"] == "refused" else f"only moemem refuses: {ours['refused']}"
    return ", ".join(_differences(ours, theirs)) or None


def _differences(ours: Answer, theirs: Answer) -> Iterator[str]:
    # Variants are named by a suffix, as in triton_unfused, and old releases have other words.
    kernels = [name for name in get_args(KernelName) if name in theirs["kernel"]]
    if kernels and ours["kernel"] not in kernels:
        yield f"kernel {ours['kernel']} for {theirs['kernel']}"
    unseen = TOLERANCES["parameters"] * ours["parameters"]
    for column in filter(ours.__contains__, TOLERANCES):
        got, wanted = ours[column], float(theirs[column])
        rounding = {"requests": REQUESTS_ROUNDING, "buffers": unseen}.get(column, 0)
        if not isclose(got, wanted, rel_tol=TOLERANCES[column], abs_tol=rounding):
            yield f"{column} {got} for {theirs[column]} ({got / (wanted or 1) - 1:+.2%})"


def our_answer(case: Case, version: str, *, with_cache: bool) -> Answer:
    command = case.command
    overrides = ["--hf-overrides", json.dumps(case.overrides)] if case.format else []
    asked: dict[str, Any] = {
        "gpu": case.gpu,
        "engine_version": version,
        "flags": command["flags"] + overrides,
        "environment": command["variables"],
    }
    estimate = moemem.estimate(case.source, rank=command["rank"], **asked)
    if estimate.weights is None:
        return {"refused": estimate.refused}
    answer = {
        "kernel": estimate.layers[0].kernel if estimate.layers else "-",
        "w13": estimate.weights.w13_bytes,
        "w2": estimate.weights.w2_bytes,
        "experts": estimate.weights.expert_bytes,
        "parameters": estimate.weights.parameter_bytes,
        "buffers": _buffer_bytes(case, asked),
    }
    if not with_cache:
        return answer
    fit = moemem.fit(case.source, **asked)
    if fit.kv_cache is None:
        return {"refused": fit.refused or fit.verdict}
    return answer | {"blocks": fit.kv_cache.blocks, "requests": fit.kv_cache.requests}


def _buffer_bytes(case: Case, asked: dict[str, Any]) -> int:
    """Rotary tables, which a result counts only within its resident bytes."""
    deployment = make_deployment(**asked)
    model, rank = load_source(case.source, deployment).model, case.command["rank"]
    weights = deployment.engine.rank_weights(model, deployment, deployment.layout.rank(rank))
    return total_bytes(weights.buffers)
