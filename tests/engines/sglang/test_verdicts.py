"""How SGLang fails, what it changes silently, and what moemem then advises."""

import shlex

import pytest

import moemem
from tests.support import run, term_bytes

QWEN = "Qwen/Qwen3-30B-A3B"
HYBRID = "Qwen/Qwen3.5-35B-A3B"
NANO = "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16"
LITE = "deepseek-ai/DeepSeek-V2-Lite"


def fit(model, flags="", gpu="H100", **more):
    return moemem.fit(model, engine="sglang", gpu=gpu, flags=flags, **more)


def said(result):
    return " ".join([*result.warnings, *(failure.message for failure in result.failures)])


@pytest.mark.parametrize(
    ("model", "flags", "version", "cause", "first_remedy"),
    [
        (HYBRID, "", "1.0.1", "no_kv_room", "--mem-fraction-static"),
        (QWEN, "--mem-fraction-static 0.9995", "1.0.1", "warm_up", "--mem-fraction-static"),
        (QWEN, "--mem-fraction-static 0.985", "0.5.17", "under_load", "--mem-fraction-static"),
        ("mistralai/Mixtral-8x7B-v0.1", "--quantization fp8", "1.0.1", "loading", "--tp-size"),
        (NANO, "--quantization fp8", "0.5.17", "loading", "--engine-version"),
        (NANO, "--max-mamba-cache-size 4", "1.0.1", "no_kv_room", "--disable-radix-cache"),
    ],
)
def test_each_failure_has_remedies_that_fit(model, flags, version, cause, first_remedy):
    result = fit(model, flags, engine_version=version)
    assert (result.verdict, result.failures[0].cause) == ("does_not_fit", cause)
    assert result.remedies[0].flags[0] == first_remedy
    for remedy in result.remedies:
        where = ("--gpu", "H100", "--engine", "sglang", "--engine-version", version)
        assert run("fit", model, *where, *flags.split(), *remedy.flags).exit_code == 0
        assert shlex.split(remedy.command)[:4] == ["sglang", "serve", "--model-path", model]


def test_the_unused_memory_is_taken_before_the_context_is_cut():
    flags = "--tp 8 --ep 8 --attn-dp-size 8 --context-length 128k"
    result = fit("zai-org/GLM-5-FP8", flags, "H200", concurrency=20)
    words = result.remedies[0].flags
    changed = dict(zip(words[::2], words[1::2], strict=True))
    assert float(changed["--mem-fraction-static"]) == result.safe_fraction.fraction
    # Each of the 8 replicas serves 3 of the requests.
    assert int(changed["--context-length"]) > 0.9 * result.safe_fraction.tokens / 3


@pytest.mark.parametrize(
    ("model", "flags", "gpu"),
    [(QWEN, "", "H100"), (HYBRID, "", "H100"), ("deepseek-ai/DeepSeek-V3", "--tp 8", "H200")],
)
def test_the_safe_fraction_fits_and_the_next_is_not_sure_to(model, flags, gpu):
    safe = fit(model, flags, gpu).safe_fraction
    there = fit(model, f"{flags} --mem-fraction-static {safe.fraction}", gpu)
    assert (there.verdict, there.kv_cache.tokens) == ("fits", safe.tokens)
    higher = fit(model, f"{flags} --mem-fraction-static {safe.fraction + 0.005}", gpu)
    assert higher.verdict != "fits"
    assert f"highest safe --mem-fraction-static is {safe.fraction}" in " ".join(
        moemem.render(there, "text").split()
    )


def test_no_fraction_is_safe_for_weights_that_cannot_load():
    assert fit("mistralai/Mixtral-8x7B-v0.1", "--quantization fp8").safe_fraction is None


def test_a_pool_shorter_than_the_context_warns_and_is_tight_only_if_it_was_asked_for():
    flags = "--chunked-prefill-size 32768 --disable-decode-cuda-graph --disable-prefill-cuda-graph"
    silent, asked = fit(LITE, flags), fit(LITE, f"{flags} --context-length 64k")
    assert silent.verdict == "fits"
    assert "turns longer requests away" in said(silent)
    assert (asked.verdict, asked.failures[0].cause) == ("tight", "request_too_long")


def test_states_lower_the_request_limit():
    result = fit(NANO, "--moe-runner-backend triton", engine_version="0.5.17")
    assert "lowers the limit on running requests to 13" in said(result)
    many = fit(NANO, concurrency=40, input_len=100, output_len=100)
    assert (many.verdict, many.failures[0].cause) == ("does_not_fit", "concurrency")
    assert "the pool of states" in said(many)


def test_concurrency_is_held_against_tokens_and_the_request_limit():
    assert fit(QWEN, "--context-length 8192", concurrency=9).verdict == "fits"
    assert fit(QWEN, "--context-length 8192", concurrency=12).verdict == "does_not_fit"
    limited = fit(QWEN, "--context-length 1024 --max-running-requests 4", concurrency=5)
    assert limited.verdict == "does_not_fit"
    assert ("--max-running-requests", "5") in [remedy.flags for remedy in limited.remedies]


def test_the_terms_add_up_and_follow_what_else_holds_the_card():
    alone, shared = fit(QWEN), fit(QWEN, gpu_memory_used=2)
    outside = sum(term.bytes for term in alone.terms if not term.charged)
    assert alone.limit_bytes + outside + alone.unused_bytes == alone.total_bytes
    # The fraction is a share of what is free, and not of the card.
    assert alone.limit_bytes - shared.limit_bytes == pytest.approx(0.83 * 2 * 2**30, rel=1e-3)
    assert fit(QWEN, "--max-total-tokens 50k").kv_cache.tokens == 50_000


def test_a_separate_draft_takes_weights_and_a_share_of_each_token(tmp_path):
    (tmp_path / "config.json").write_text(
        '{"hidden_size": 2048, "num_attention_heads": 32, "num_key_value_heads": 4, '
        '"head_dim": 128, "intermediate_size": 6144, "num_hidden_layers": 1}'
    )
    plain = fit(QWEN, gpu="H200")
    drafted = fit(
        QWEN, f"--speculative-algorithm EAGLE3 --speculative-draft-model-path {tmp_path}", "H200"
    )
    assert term_bytes(drafted, "draft") > 0
    assert drafted.settings.max_num_seqs == 48
    per_token = [each.kv_cache.bytes / each.kv_cache.tokens for each in (plain, drafted)]
    assert per_token[1] / per_token[0] == pytest.approx(49 / 48)


@pytest.mark.parametrize(
    ("model", "flags", "version"),
    [
        (HYBRID, "", "1.0.1"),
        ("deepseek-ai/DeepSeek-V3", "--context-length 32k", "0.5.17"),
        (LITE, "--chunked-prefill-size 32768", "1.0.1"),
    ],
)
def test_a_plan_fits_and_holds_its_context(model, flags, version):
    where = {"engine": "sglang", "engine_version": version}
    result = moemem.plan(model, gpu=["H100", "H200"], flags=flags, **where)
    assert {plan.gpu for plan in result.plans} == {"H100", "H200"}
    for plan in result.plans:
        _, gpu, *own = plan.flags
        again = moemem.fit(model, gpu=gpu, flags=[*flags.split(), *own], **where)
        assert again.verdict == "fits"
        assert again.kv_cache.tokens >= result.max_model_len
