"""A speed estimate in words, for `fit` and `plan`."""

from collections.abc import Iterator

from moemem.results.speed import Speed
from moemem.units import counted

_LIMITS = {
    "kv_cache": "the KV cache holds no more",
    "sequences": "the limit on sequences allows no more",
    "batch": "a batch has no room for more of their prompts",
}


def rough(value: float) -> str:
    """The estimate is worth two digits."""
    return f"{float(f'{value:.2g}'):,.10g}"


def typical(requests: int, input_len: int | None, output_len: int | None) -> str:
    prompt = counted(input_len or 0, "token")
    return f"{counted(requests, 'request')} of {prompt} in and {output_len:,} out"


def speed_sentences(speed: Speed) -> Iterator[str]:
    yield (
        f"About {rough(speed.tpot_ms)} ms per output token ({rough(speed.low_tpot_ms)} to "
        f"{rough(speed.high_tpot_ms)}), and {rough(speed.output_tokens_per_second)} output tokens "
        "a second in all."
    )
    if speed.limited_by:
        yield (
            f"{speed.queued_requests:,} would queue while {speed.running_requests:,} run, since "
            f"{_LIMITS[speed.limited_by]}."
        )
    if speed.unmeasured:
        yield f"No measurement of speed covers {', '.join(speed.unmeasured)}."
