"""The fixed words of the JSON, which other rooms use as they stand, and each engine's own."""

from typing import Literal, NamedTuple

Verdict = Literal["fits", "tight", "does_not_fit", "refused"]
Cause = Literal[
    "flags",
    "layout",
    "free_memory",
    "loading",
    "no_kv_room",
    "request_too_long",
    "state_blocks",
    "warm_up",
    "under_load",
    "concurrency",
    "unread",
]
Kind = Literal["exact", "derived", "fitted", "assumed"]
Outcome = Literal["started", "failed", "unfinished"]

HEAD_ADDRESS = "$HEAD_ADDR"  # in the commands of a server that spans nodes
DTYPE_NAMES = {"bfloat16": "BF16", "float16": "FP16", "float32": "FP32"}


class EngineWords(NamedTuple):
    """What an engine calls the fields of `EngineSettings`, so that a report uses its names."""

    title: str
    batch: str
    request: str
    request_limit: str
    utilization: str
    # If not, it starts with any context, and a warning says how much of that it serves.
    needs_room_for_context: bool


ENGINE_WORDS = {
    "vllm": EngineWords(
        title="vLLM",
        batch="batch",
        request="sequence",
        request_limit="--max-num-seqs",
        utilization="utilization",
        needs_room_for_context=True,
    ),
    "sglang": EngineWords(
        title="SGLang",
        batch="chunks of",
        request="running request",
        request_limit="max_running_requests",
        utilization="static fraction",
        needs_room_for_context=False,
    ),
}
