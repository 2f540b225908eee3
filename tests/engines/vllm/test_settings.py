"""The expected values are those of vLLM's engine/arg_utils.py and config/cache.py."""

import pytest

from moemem.api.inputs import make_deployment
from moemem.engines.vllm.settings import resolve
from moemem.errors import Refused
from moemem.sources.load import load_model


def settings(gpu, version, flags="", model="Qwen/Qwen3-30B-A3B"):
    deployment = make_deployment(gpu=gpu, engine_version=version, flags=flags.split())
    return resolve(load_model(model).model, deployment)


@pytest.mark.parametrize(
    ("gpu", "version", "flags", "tokens", "sequences"),
    [
        ("L40S", "0.35", "", 2048, 256),
        ("A100-80GB", "0.35", "", 2048, 256),
        ("H100", "0.35", "", 8192, 1024),
        ("B200", "0.27", "", 8192, 1024),
        ("B200", "0.28", "", 16384, 1024),
        ("DGX-Spark", "0.25", "", 2048, 256),  # as in seven public logs
        ("DGX-Spark", "0.33", "", 2048, 256),
        ("H100", "0.35", "--performance-mode throughput", 16384, 2048),
        ("H100", "0.35", "--no-enable-chunked-prefill", 40960, 1024),
        ("H100", "0.35", "--max-model-len 512 --max-num-seqs 4", 2048, 4),
        ("H100", "0.35", "--max-num-batched-tokens 512", 512, 512),
    ],
)
def test_the_default_batch(gpu, version, flags, tokens, sequences):
    resolved = settings(gpu, version, flags)
    assert (resolved.max_num_batched_tokens, resolved.max_num_seqs) == (tokens, sequences)


@pytest.mark.parametrize(("flags", "tokens"), [("", 2496), ("--language-model-only", 2048)])
def test_a_small_batch_grows_to_hold_a_whole_video(flags, tokens):
    """Public logs of Gemma 4 on a DGX Spark show 2,496."""
    resolved = settings("DGX-Spark", "0.25", flags, "google/gemma-4-26B-A4B")
    assert resolved.max_num_batched_tokens == tokens


@pytest.mark.parametrize(
    ("version", "flags", "utilization", "sizing"),
    [
        ("0.19", "", 0.9, "peak"),
        ("0.26", "", 0.92, "peak"),
        ("0.27", "", 0.92, "consumed"),
        ("0.34", "", 1.0, "after_warm_up"),
        ("0.35", "--num-gpu-blocks-override 100", 0.92, "consumed"),
    ],
)
def test_the_three_regimes(version, flags, utilization, sizing):
    resolved = settings("H100", version, flags)
    assert (resolved.gpu_memory_utilization, resolved.sizing) == (utilization, sizing)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--max-model-len 50000", "limit of 40,960"),
        ("--max-num-batched-tokens 64 --max-num-seqs 128", "cannot hold --max-num-seqs"),
        ("--max-num-batched-tokens 4096 --no-enable-chunked-prefill", "Without chunked prefill"),
    ],
)
def test_flags_that_contradict_are_refused(flags, cause):
    with pytest.raises(Refused, match=cause):
        settings("H100", "0.35", flags)
